"""Stream frames to the service, and classify the crops that come back.

python examples/detection_pipeline.py localhost:50051 frames/*.jpg
"""

import sys

import numpy as np

from boxscout import BoxscoutError, Client


def classify_crop(crop: np.ndarray) -> str:
    """Your own classifier goes here; this one names the strongest colour."""
    return ("red", "green", "blue")[crop.mean((0, 1)).argmax()]


address, *paths = sys.argv[1:]
with Client(address) as client:
    # The server reads frames only as fast as it works, so the source may be endless.
    for path, result in client.propose_stream(((path, path) for path in paths), top_k=3):
        if isinstance(result, BoxscoutError):
            print(f"{path}: skipped: {result}")
            continue
        for box, crop in zip(result.boxes.round().tolist(), result.crops(path), strict=True):
            print(f"{path}: {classify_crop(crop)} object at {box}")
