"""XML to and from the model's values. Nothing here does I/O."""
