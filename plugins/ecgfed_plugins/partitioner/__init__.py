"""Partitioners: who holds what, in a simulation."""
