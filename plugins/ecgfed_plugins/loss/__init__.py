"""Losses: the objective."""
