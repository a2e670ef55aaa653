"""Aggregators: who takes part, and how updates combine."""
