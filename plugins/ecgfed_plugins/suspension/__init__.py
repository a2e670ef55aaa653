"""Suspension: when the updates of a site are set aside."""
