"""What methods are made of. It knows nothing of configs, data sets or records."""
