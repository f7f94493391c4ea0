"""What queries mean: typed fields, conditions, aggregates and index keys. Nothing here does I/O."""
