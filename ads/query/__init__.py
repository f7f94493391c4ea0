"""What queries mean: typed fields, conditions, aggregates and indexes."""
