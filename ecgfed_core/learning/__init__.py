"""Training, scoring and storing a network."""
