"""ADS: a database facade with the same guarantees on every backend."""
