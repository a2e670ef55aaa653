"""From recordings to the beats that each site trains on."""
