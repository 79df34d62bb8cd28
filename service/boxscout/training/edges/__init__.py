"""Training the edge network."""
