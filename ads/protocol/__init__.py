"""Converts between XML and the model's values. Nothing here does I/O."""
