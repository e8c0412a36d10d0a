"""The service-location daemon: where the others are, and whose each token is."""
