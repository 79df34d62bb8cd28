"""Batch jobs: list the images, process each once, and write the output."""
