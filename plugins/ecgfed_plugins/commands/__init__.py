"""Features: a folder for each, with its command in it."""
