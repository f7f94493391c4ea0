"""Provides metrics, logs and the audit record for operators. None of them holds a token, key or value."""
