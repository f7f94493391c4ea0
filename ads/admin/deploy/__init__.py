"""Stores packages, and deploys their tools all or none."""
