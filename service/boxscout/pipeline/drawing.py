"""Renders boxes and edge maps as images."""

import colorsys
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxscout_core.arrays import Floats

# This step between successive hues spreads any number of them evenly.
_GOLDEN_RATIO_CONJUGATE = 0.618


def draw_boxes(
    image: Image.Image, boxes: Floats, captions: Sequence[str], hues: Sequence[int]
) -> None:
    """Boxes with the same hue number get the same colour. Earlier ones lie on top."""
    canvas = ImageDraw.Draw(image)
    line_width = max(2, round(min(max(image.size), 2048) / 300))
    font = ImageFont.load_default(6 * line_width)
    for (x1, y1, x2, y2), caption, hue in reversed(
        list(zip(boxes.tolist(), captions, hues, strict=True))
    ):
        red, green, blue = colorsys.hsv_to_rgb(hue * _GOLDEN_RATIO_CONJUGATE % 1, 0.7, 1)
        colour = (round(255 * red), round(255 * green), round(255 * blue))
        canvas.rectangle(
            (x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=colour, width=line_width
        )
        _, _, width, height = canvas.textbbox((2 * line_width, line_width), caption, font)
        # Above the box if it fits there, so that it does not hide a small object.
        left, top = max(0, min(x1, image.width - width)), y1 - height if y1 >= height else y1
        canvas.rectangle((left, top, left + width, top + height), fill=colour)
        canvas.text((left + line_width, top), caption, "black", font)


def encode_edge_map_png(magnitude: Floats) -> bytes:
    """A grey PNG in which 255 stands for a magnitude of 1."""
    buffer = io.BytesIO()
    Image.fromarray((magnitude * 255).round().astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()
