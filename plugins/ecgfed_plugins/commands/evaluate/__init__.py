"""`ecgfed evaluate`: a model scored on outside data."""
