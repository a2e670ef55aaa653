"""`ecgfed predict`: answers for new recordings."""
