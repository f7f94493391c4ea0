"""Packages, and deploying their tools all or none."""
