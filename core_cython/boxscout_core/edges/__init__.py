"""Edge detection and thinning."""
