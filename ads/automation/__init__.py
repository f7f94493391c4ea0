"""What happens without a request: deliveries to listeners, watches, and the leader's maintenance."""
