import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra import numpy as arrays

from boxscout import ImageError
from boxscout.pipeline.images import load_image, read_header

# From 8 bits to other samples.
STANDARD_RANGES = {
    "16 bits": lambda x: (x * 257).astype("u2"),
    "12 bits": lambda x: (x * 16).astype("u2"),
    "10 bits": lambda x: (x * 4).astype(">u2"),
    "8 bits in 32": lambda x: x.astype("i4"),
    "32 bits": lambda x: (x << 24).astype("u4"),
    "0 to 1": lambda x: (x / 255).astype("f4"),
    "half floats": lambda x: x.astype("f2"),
    "floats to 65535": lambda x: x * 257.0,
}
OTHER_RANGES = {
    "thermal": lambda x: (7000 + 2 * x).astype("u2"),
    "signed": lambda x: (8 * x - 1024).astype("i2"),
    "signed bytes": lambda x: (x - 128).astype("i1"),
    "faint": lambda x: (x * 1e-7).astype("f4"),
    "kelvin": lambda x: (290 + x / 50).astype("f4"),
    "far from 0": lambda x: (2**30 + x).astype("i4"),
}


@pytest.fixture(scope="module")
def colour(photo):
    pixels = photo[::2, ::2].astype(int)
    pixels[:3, :3], pixels[:3, 3:6] = 0, 255
    return pixels


def encode_tiff(samples, **settings):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **settings)
    return buffer.getvalue()


def compute_error(source, expected):
    return np.abs(load_image(source).pixels - np.atleast_3d(expected))


@pytest.mark.parametrize(
    "widen",
    [*STANDARD_RANGES.values(), *OTHER_RANGES.values()],
    ids=[*STANDARD_RANGES, *OTHER_RANGES],
)
def test_high_bit_depth_samples_equal_their_8_bit_original(colour, widen):
    for expected, photometric in ((colour, "rgb"), (colour[..., 1], "minisblack")):
        assert (
            compute_error(encode_tiff(widen(expected), photometric=photometric), expected).max()
            == 0
        )
        assert compute_error(widen(expected), expected).max() == 0


@pytest.mark.parametrize("suffix", [".png", ".pnm"])
@pytest.mark.parametrize("factor", [16, 257])
def test_high_bit_depth_png_and_ppm_decode(colour, suffix, factor):
    for expected, stored in ((colour, colour[..., ::-1]), (colour[..., 1],) * 2):
        encoded = cv2.imencode(suffix, (stored * factor).astype("u2"))[1].tobytes()
        assert compute_error(encoded, expected).max() == 0


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(
    "settings", [{}, {"compression": "lzw", "predictor": True}, {"tile": (32, 32), "bigtiff": True}]
)
def test_tiff_layouts_decode(colour, dtype, settings):
    samples, grey = colour.astype(dtype), colour[..., 1]
    bands = np.dstack([samples, samples[..., :2] // 2])
    for expected, stored, photometric, planes in [
        (colour, samples.transpose(2, 0, 1), "rgb", "separate"),
        (colour, bands, "minisblack", "contig"),
        (grey, (255 - grey).astype(dtype), "miniswhite", None),
    ]:
        encoded = encode_tiff(stored, photometric=photometric, planarconfig=planes, **settings)
        assert compute_error(encoded, expected).max() == 0


def test_a_high_bit_depth_tiff_is_oriented(colour, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, colour.astype("f4"), photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert read_header(path) == (150, 100, 6)
    assert compute_error(path, np.rot90(colour, -1)).max() == 0
    assert np.array_equal(load_image(path, exif=False).pixels, colour)


def test_transparent_high_bit_depth_pixels_have_no_effect(colour):
    samples = np.dstack([7000 + colour, np.full(colour.shape[:2], 65535)]).astype("u2")
    samples[50:] = np.random.default_rng(0).integers(0, 65535, samples[50:].shape) * [1, 1, 1, 0]
    expected = colour.copy()
    expected[50:] = 255
    assert (
        compute_error(
            encode_tiff(samples, photometric="rgb", extrasamples=["unassalpha"]), expected
        ).max()
        == 0
    )
    for suffix in (".tif", ".png"):
        assert (
            compute_error(
                cv2.imencode(suffix, samples[..., [2, 1, 0, 3]])[1].tobytes(), expected
            ).max()
            == 0
        )


@pytest.mark.parametrize("no_data", [0, -9999, 65535, np.nan, np.inf, -3.4e38])
def test_no_data_and_hot_pixels_do_not_reduce_contrast(colour, no_data):
    grey = colour[..., 1]
    samples = (7000 + 2 * grey).astype("f4")
    samples[70:], samples[69, 9], samples[69, 29] = no_data, 60_000, 30_000
    assert compute_error(samples, grey)[:60].mean() < 16


def test_a_small_hot_object_is_not_clipped():
    samples = np.random.default_rng(0).normal(7000, 5, (256, 320))
    samples[100:106, 100:106] = np.linspace(7800, 8000, 6)
    loaded = load_image(samples.astype("u2")).pixels
    assert loaded[:90].max() < 20
    assert loaded[103, 101, 0] < loaded[103, 104, 0]


def test_a_dark_float_image_equals_its_8_bit_original(colour):
    assert compute_error((colour // 8 / 255).astype("f4"), colour // 8).max() == 0


def test_a_truncated_high_bit_depth_file_is_rejected(colour):
    samples = (colour * 257).astype("u2")
    for encoded in (
        encode_tiff(samples, photometric="rgb"),
        cv2.imencode(".png", samples)[1].tobytes(),
    ):
        with pytest.raises(ImageError, match="cut off"):
            load_image(encoded[: len(encoded) // 2])


@pytest.mark.filterwarnings("error")
@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes(),
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=4),
    )
)
def test_any_numeric_array_decodes(samples):
    assert load_image(samples).pixels.shape == (*samples.shape[:2], 3)
