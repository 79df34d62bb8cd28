"""Training Structured Edges. This needs no PyTorch."""
