"""Runs the worker processes, serves HTTP with aiohttp, and posts webhooks."""
