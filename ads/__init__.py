"""ADS: a database facade with the same guarantees on every backend.

A request goes through these folders, and `calls` leads it from one to the next:

    http, identify, schedule, parse, resolve, authorize, execute (or admin), commit, render
"""
