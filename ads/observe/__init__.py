"""What operators see: metrics, logs and the audit record. None of them holds a token, key or value."""
