"""The machine-learning backend protocol of Label Studio."""
