"""From recordings to the examples that each site trains on."""
