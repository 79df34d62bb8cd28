"""The edge network."""
