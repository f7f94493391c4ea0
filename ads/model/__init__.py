"""Defines the plain values that the stages of a request pass to each other. Nothing here does I/O."""
