"""The services, tokens and dataspace definitions, which every process holds in memory, and the rights on them."""
