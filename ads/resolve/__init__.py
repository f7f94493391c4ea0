"""Resolve: the services, tokens and dataspace definitions, held in memory under a lease."""
