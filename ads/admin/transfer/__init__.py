"""Copies whole dataspaces while they are in use: move, backup and restore."""
