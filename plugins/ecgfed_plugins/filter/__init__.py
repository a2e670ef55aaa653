"""Filters: cleaning."""
