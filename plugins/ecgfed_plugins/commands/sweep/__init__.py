"""`ecgfed sweep`: a grid of runs."""
