"""Background work on an instance, done by one node at a time."""
