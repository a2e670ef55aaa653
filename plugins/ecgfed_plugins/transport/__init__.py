"""Transports: what crosses the wire."""
