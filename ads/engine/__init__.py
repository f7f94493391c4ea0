"""Execute data requests."""
