"""Scores, from counts that sites can release and a server can add."""
