"""Parse and validate: from XML, or a URL's parameters, to the model's values."""
