"""Tighten another detector's boxes, and drop its duplicates by predicted IoU.

python examples/tighten_detections.py photo.jpg detections.json

The JSON is a list of {"box": [x1, y1, x2, y2], "score": 0.9, "label": "cup"}.
"""

import json
import sys
from pathlib import Path

from boxscout import Proposer

image, detections = sys.argv[1], json.loads(Path(sys.argv[2]).read_bytes())
result = Proposer().refine(
    image,
    boxes=[detection["box"] for detection in detections],
    scores=[detection["score"] for detection in detections],
    labels=[detection["label"] for detection in detections],
    nms_iou=0.5,
)
print(json.dumps(result.to_dict()["proposals"], indent=2))
