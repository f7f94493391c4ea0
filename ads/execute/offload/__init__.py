"""Computation whose cost a caller chooses, kept off the event loop and within limits on time and memory."""
