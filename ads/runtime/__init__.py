"""Keeps one caller's work from taking the event loop or the memory from the others."""
