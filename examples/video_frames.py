"""Draw one box around each object in every frame of a video.

python examples/video_frames.py video.mp4 boxes.mp4
"""

import itertools
import sys
from collections.abc import Iterator

import cv2
import numpy as np

from boxscout import Proposer


def read_frames(video: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := video.read()[1]) is not None:
        yield frame


source, target = sys.argv[1:]
video, writer = cv2.VideoCapture(source), None
if not video.isOpened():
    sys.exit(f"cannot read {source}")

# propose_many reads only a few frames ahead, so a video of any length fits in memory.
input_frames, output_frames = itertools.tee(read_frames(video))
results = Proposer().propose_many(input_frames, channels="bgr", distinct=True)
for frame_index, (frame, result) in enumerate(zip(output_frames, results, strict=True)):
    print(f"frame {frame_index}: {len(result)} objects")
    annotated = result.draw(frame, channels="bgr")
    if writer is None:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(target, codec, video.get(cv2.CAP_PROP_FPS), annotated.size)
    writer.write(cv2.cvtColor(np.asarray(annotated), cv2.COLOR_RGB2BGR))
if writer is not None:
    writer.release()
