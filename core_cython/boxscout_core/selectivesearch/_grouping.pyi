from boxscout_core.arrays import Floats, Ints

class Adjacency:
    def __init__(self, borders: Ints, count: int) -> None: ...

def merge_regions(
    sizes: Ints, boxes: Ints, histograms: list[Floats], adjacency: Adjacency, size: bool, fill: bool
) -> tuple[Ints, Ints]: ...
