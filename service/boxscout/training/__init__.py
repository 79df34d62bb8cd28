"""The training jobs."""
