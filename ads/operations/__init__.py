"""Runs data requests. `table.py` has one entry for each operation."""
