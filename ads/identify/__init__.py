"""Identify: whose token a call came with."""
