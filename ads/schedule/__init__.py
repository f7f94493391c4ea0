"""Schedule: decides which request runs next while there are more than an instance can take."""
