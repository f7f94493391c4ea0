"""Holds the services, tokens and dataspace definitions in every process's memory, and decides the rights on them."""
