"""The process: start-up, workers and shutdown."""
