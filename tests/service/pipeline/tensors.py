import numpy as np


class Tensor:
    """What boxscout may use of a framework's tensor."""

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return self.values
