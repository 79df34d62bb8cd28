"""The refiner at inference."""
