"""Takes each kind of call through its stages, from a token and a body to the reply."""
