from boxscout_core.arrays import Floats
from boxscout_core.edgeboxes._groups import EdgeGroups
from boxscout_core.edgeboxes._scoring import BoxScorer

def search_windows(
    edges: EdgeGroups,
    scorer: BoxScorer,
    alpha: float,
    min_area: float,
    max_aspect_ratio: float,
    max_windows: int,
) -> Floats: ...
