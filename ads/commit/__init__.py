"""Commit: how ADS lays out its records and calls a backend."""
