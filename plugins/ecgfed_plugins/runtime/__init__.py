"""Runtimes: where sites run."""
