"""Evaluates queries: typed fields, conditions, aggregates and indexes."""
