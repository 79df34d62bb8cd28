"""The refiner's stages between its networks, each as one call without the GIL.

Stored models must keep their exact boxes and scores, so the order of the float32 operations is
fixed. Powers, cube roots and the partition of the cells stay in NumPy, whose rounding and tie
order depend on the CPU.
"""

from boxscout_core.ranking._contrast import measure_contrast
from boxscout_core.ranking._passes import TwoPassRanking, compute_scores, select_cells

__all__ = ["TwoPassRanking", "compute_scores", "measure_contrast", "select_cells"]
