"""Datasets: which recordings, patients and labels."""
