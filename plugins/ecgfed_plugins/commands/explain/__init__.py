"""`ecgfed explain`: choosing beats, measuring an explainer on them, and drawing the result."""

CASES_PER_CLASS = 40
# It asks nothing of a model, and passes the masking check on every bundled one, which attention does not.
DEFAULT_EXPLAINER = "integrated_gradients"
