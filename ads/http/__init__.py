"""The HTTP interface: routes, bodies and headers."""
