"""Render: from the model's values to XML."""
