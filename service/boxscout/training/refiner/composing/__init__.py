"""Synthetic scenes: mosaics, and drawn or pasted objects with exact boxes."""
