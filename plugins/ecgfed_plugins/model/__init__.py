"""Models: the options of each network."""
