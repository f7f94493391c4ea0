"""Identify and authorize."""
