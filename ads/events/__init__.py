"""Tell listeners and watchers what the change log says."""
