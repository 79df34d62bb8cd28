"""The edge detectors at inference."""
