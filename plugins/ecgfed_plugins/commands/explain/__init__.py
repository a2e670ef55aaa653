"""`ecgfed explain`: choosing cases, measuring an explainer on them, and drawing the result."""

# Measured for each class, unless --per-class is given. A whole record costs as much as many beats.
BEATS_PER_CLASS, STRIPS_PER_CLASS = 40, 12
# It asks nothing of a model, and passes the masking check on every bundled one, which attention does not.
DEFAULT_EXPLAINER = "integrated_gradients"
# The default for a model that decides from clinical measures.
EXPLAINER_OF_MEASURES = "measures"
