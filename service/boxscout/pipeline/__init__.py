"""The pipeline from an image to its boxes. ``stages.py`` shows the order of the stages."""
