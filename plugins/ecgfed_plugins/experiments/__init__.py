"""Experiments over runs: sweeps, comparisons and audits."""
