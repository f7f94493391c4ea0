"""Which installation uses an instance, where its system tables are, and what it does when a store goes back in time."""
