"""Builds records, transactions and the change log on top of the backend contract."""
