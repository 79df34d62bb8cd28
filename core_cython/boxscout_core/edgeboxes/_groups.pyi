from boxscout_core.arrays import Floats, Ints

class EdgeGroups:
    width: int
    height: int
    def __init__(self, magnitude: Floats, orientation: Floats, min_magnitude: float) -> None: ...
    def get_label_map(self) -> Ints: ...
