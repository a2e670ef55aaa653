"""`ecgfed explain`: choosing beats, measuring an explainer on them, and drawing the result."""

CASES_PER_CLASS = 40
