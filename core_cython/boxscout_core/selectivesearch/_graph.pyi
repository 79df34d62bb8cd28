from boxscout_core.arrays import Floats

class PixelGraph:
    width: int
    height: int
    def __init__(self, planes: Floats, diagonals: bool) -> None: ...
