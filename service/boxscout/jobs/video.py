"""Decode the frames of a video file with OpenCV."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import cv2

from boxscout.errors import ImageError
from boxscout_core.arrays import Pixels

log = logging.getLogger(__name__)

_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts"}


@dataclass(frozen=True, slots=True)
class Frame:
    index: int  # from 0, in presentation order
    time: float  # seconds from the start of the video


def is_video(path: str) -> bool:
    return Path(path).suffix.lower() in _VIDEO_SUFFIXES


def list_frames(path: str, frame_step: int) -> list[Frame]:
    """Return every ``frame_step``-th frame. It decodes them all: headers only estimate a count."""
    capture = _open_capture(path)
    declared_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    frames, frame_count = [], 0
    while capture.grab():
        if frame_count % frame_step == 0:
            frames.append(Frame(frame_count, round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 6)))
        frame_count += 1
    if not frames:
        raise ImageError("the file is not a decodable video")
    if frame_count < 0.95 * declared_count:
        log.warning("%s: decoded %d of about %d frames", path, frame_count, declared_count)
    return frames


class FrameReader:
    """Reads frames by decoding forward, because seeking is not frame-accurate in every codec."""

    def __init__(self) -> None:
        self._path, self._next_index = "", 0
        self._capture = cv2.VideoCapture()

    def read_frame(self, path: str, index: int) -> Pixels:
        """Return the frame as it is displayed, in RGB, with shape (height, width, 3)."""
        if path != self._path or index < self._next_index:
            self._capture, self._path, self._next_index = _open_capture(path), path, 0
        while self._next_index <= index and self._capture.grab():
            self._next_index += 1
        is_decoded, pixels = self._capture.retrieve()
        if self._next_index <= index or not is_decoded:
            raise ImageError(f"frame {index} cannot be decoded")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)  # type: ignore[return-value]


def _open_capture(path: str) -> cv2.VideoCapture:
    # FFmpeg would parse a relative name such as "tcp:a.mp4" as a URL.
    absolute_path = os.path.abspath(path)
    if absolute_path != absolute_path.encode(errors="replace").decode():
        raise ImageError("OpenCV cannot open a video whose path is not valid UTF-8")
    capture = cv2.VideoCapture(absolute_path, cv2.CAP_FFMPEG)
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture
