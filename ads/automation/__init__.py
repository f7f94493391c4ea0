"""Does the work that needs no request: deliveries to listeners, watches, and the leader's maintenance."""
