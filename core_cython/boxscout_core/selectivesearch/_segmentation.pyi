from boxscout_core.arrays import Ints
from boxscout_core.selectivesearch._graph import PixelGraph

def segment_graph(graph: PixelGraph, k: float, min_size: int) -> tuple[Ints, Ints]: ...
