import contextlib
import io
import json
import struct
import subprocess
import zlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.common import make_command as make_command
from benchmarks.common import make_flags as make_flags
from benchmarks.common import make_noise as make_noise
from boxscout.cli import main
from boxscout.datasets import compute_fingerprint
from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.manifest import SEEN_IMAGES

ODD_SIZES = [(1, 1), (2000, 8), (8, 2000), (342, 107), (2, 3)]


def encode_image(image, format="PNG", **settings):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **settings)
    return buffer.getvalue()


def make_png_with_header_size(side):
    """A tiny PNG whose header declares a width and height of ``side`` pixels."""
    encoded = bytearray(encode_image(make_noise(8, 8)))
    encoded[16:24] = struct.pack(">II", side, side)
    encoded[29:33] = struct.pack(">I", zlib.crc32(encoded[12:29]))
    return encoded


def assert_valid_boxes(boxes, scores, width, height):
    assert boxes.dtype == scores.dtype == np.float32
    assert boxes.shape == (len(scores), 4)
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, :2] < boxes[:, 2:]).all()
    assert (boxes[:, 2:] <= [width, height]).all()
    assert ((scores >= 0) & (scores <= 1)).all()
    assert (np.diff(scores) <= 0).all()


def get_reply_boxes(reply):
    return np.array([proposal["box"] for proposal in reply["proposals"]], np.float32).reshape(-1, 4)


def run_cli_process(*arguments, status=0, **settings):
    process = subprocess.run(make_command(*arguments), capture_output=True, text=True, **settings)
    assert process.returncode == status, process.stderr
    return process


def run_cli(*arguments, status=0):
    """Run a command in this process, not a subprocess, for speed. Log records go to pytest."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        mock.patch("sys.argv", ["boxscout", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as exit_error:
            code = exit_error.code
    assert code == status, stderr.getvalue()
    return SimpleNamespace(stdout=stdout.buffer.getvalue().decode(), stderr=stderr.getvalue())


def write_file(path, content):
    """Write pixels, JSON, text or bytes, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encode_image(content)
    elif isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def encode_with_orientation(pixels, orientation):
    """A JPEG that stores these pixels, and has this EXIF orientation."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode_image(pixels, "JPEG", exif=exif)


def copy_refiner(directory, seen=()):
    """``fast`` under another name, as if it had trained on these files."""
    fast = StoredModel.open(SHIPPED / "fast")
    files = {name: fast.read(name) for name in fast.manifest.files}
    files[SEEN_IMAGES] = "\n".join(map(compute_fingerprint, seen)).encode()
    return StoredModel.write(
        directory, "refiner", files, [], fast.manifest.classes, fast.tuning
    ).directory


def write_voc(root, images, split="test"):
    """``images`` maps a name to pixels and a list of (label, zero-based box)."""
    for directory in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / directory).mkdir(parents=True)
    for name, (pixels, objects) in images.items():
        Image.fromarray(pixels).save(root / "JPEGImages" / f"{name}.jpg")
        elements = "".join(
            f"<object><name>{label}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin>"
            f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for label, (x1, y1, x2, y2) in objects
        )
        (root / "Annotations" / f"{name}.xml").write_text(f"<annotation>\n{elements}</annotation>")
    (root / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(images))
    return root


def write_coco(root, images, category_id=7):
    """As ``write_voc``, but the names are the images' ids."""
    (root / "images").mkdir(parents=True)
    content = {"info": {}, "images": [], "annotations": []}
    content["categories"] = [{"id": category_id, "name": "thing"}]
    for image_id, (pixels, objects) in images.items():
        Image.fromarray(pixels).save(root / "images" / f"p{image_id}.jpg")
        content["images"].append({"id": image_id, "file_name": f"p{image_id}.jpg"})
        for _, (x1, y1, x2, y2) in objects:
            content["annotations"].append(
                {
                    "id": len(content["annotations"]) + 1,
                    "image_id": image_id,
                    "category_id": category_id,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                }
            )
    (root / "instances.json").write_text(json.dumps(content))
    return root / "instances.json"
