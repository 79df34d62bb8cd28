"""The refiner's networks."""
