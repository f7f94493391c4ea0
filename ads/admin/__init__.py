"""Executes admin calls, and the start-up work that shares their logic."""
