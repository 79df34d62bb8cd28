import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from boxscout.datasets import read_dataset
from boxscout.errors import DatasetError
from tests.helpers import encode_with_orientation, write_file

STORED = (8, 16, 32, 24)  # in 80 x 48 pixels


def make_image(orientation):
    """A JPEG with a white rectangle, and the rectangle's box in displayed pixels."""
    pixels = np.zeros((48, 80, 3), np.uint8)
    pixels[16:24, 8:32] = 255
    content = encode_with_orientation(pixels, orientation)
    displayed = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("L")
    return content, displayed.point(lambda value: 255 * (value > 128)).getbbox()


@pytest.fixture
def read_boxes(tmp_path):
    """A function from (orientation, declared size, box) tuples to the boxes that are read."""

    def read_dataset_boxes(*images, **options):
        content = {"images": [], "annotations": []}
        for index, (orientation, size, (x1, y1, x2, y2)) in enumerate(images):
            name = write_file(tmp_path / f"{index}.jpg", make_image(orientation)[0]).name
            declared = dict(zip(("width", "height"), size, strict=False))
            content["images"].append({"id": index, "file_name": name, **declared})
            bbox = [x1, y1, x2 - x1, y2 - y1]
            content["annotations"].append({"image_id": index, "category_id": 1, "bbox": bbox})
        dataset = read_dataset(write_file(tmp_path / "set.json", content), **options)
        return [sample.objects[0].box for sample in dataset.samples]

    return read_dataset_boxes


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_converted_to_displayed_pixels(read_boxes, orientation):
    displayed, size = make_image(orientation)[1], (48, 80) if orientation > 4 else (80, 48)
    assert read_boxes((orientation, size, displayed)) == [displayed]
    assert read_boxes((orientation, (80, 48), STORED), ignores_exif=True) == [displayed]
    # The size of the second image shows that its tool ignored EXIF.
    doubled = (160, 96), [2 * value for value in STORED]
    assert read_boxes((orientation, *doubled), (6, (80, 48), STORED)) == [
        displayed,
        make_image(6)[1],
    ]


@pytest.mark.parametrize("size", [(), (0, 0), ("80", "48.0")])
def test_missing_or_string_image_size_is_accepted(read_boxes, size):
    assert read_boxes((1, size, STORED)) == [STORED]


@pytest.mark.parametrize("size", [(48, 80), (640, 640), (80, 40)])
def test_another_aspect_ratio_is_rejected(read_boxes, size):
    with pytest.raises(DatasetError, match=rf"0\.jpg is 80 x 48, .* {size[0]} x {size[1]}"):
        read_boxes((1, size, STORED))


def test_without_a_size_the_boxes_must_lie_in_the_image(read_boxes):
    assert read_boxes((6, (), (60, 0, 80, 10))) == [(38, 60, 48, 80)]
    with pytest.raises(DatasetError, match="outside"):
        read_boxes((1, (), (100, 100, 120, 120)))


def test_a_180_degree_rotation_is_ambiguous_with_mixed_conventions(read_boxes):
    with pytest.raises(DatasetError, match=r"2\.jpg: cannot determine"):
        read_boxes((6, (80, 48), STORED), (6, (48, 80), STORED), (3, (80, 48), STORED))


def test_voc_boxes_are_scaled_to_the_image(tmp_path):
    write_file(tmp_path / "a.jpg", make_image(1)[0])
    box = "<xmin>17</xmin><ymin>33</ymin><xmax>64</xmax><ymax>48</ymax>"
    size = "<size><width>160</width><height>96</height></size>"
    write_file(
        tmp_path / "a.xml",
        f"<annotation>{size}<object><bndbox>{box}</bndbox></object></annotation>",
    )
    assert read_dataset(tmp_path).samples[0].objects[0].box == STORED
