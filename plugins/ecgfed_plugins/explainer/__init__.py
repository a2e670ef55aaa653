"""Explainers: why the model said so."""
