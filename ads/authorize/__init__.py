"""Authorize: who may do what."""
