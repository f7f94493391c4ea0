"""Decides whose each store is, migrates it, moves the system tables, and repairs a store that went back in time."""
