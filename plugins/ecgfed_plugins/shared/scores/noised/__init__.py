"""Each task's scores from a noised sum over held-out patients."""
