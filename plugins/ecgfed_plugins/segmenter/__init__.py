"""Segmenters: recordings to beats."""
