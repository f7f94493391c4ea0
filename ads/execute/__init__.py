"""Execute: runs data requests, many to a commit."""
