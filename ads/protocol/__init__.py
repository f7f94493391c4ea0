"""Parse and validate, and at the end render: all that knows XML."""
