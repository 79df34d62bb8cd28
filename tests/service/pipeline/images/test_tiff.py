import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from boxscout import ImageError, TooLargeError
from boxscout.pipeline.images import load_image


def encode_tiff(samples, **settings):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **settings)
    return buffer.getvalue()


def decode_tiff(samples, **settings):
    return load_image(encode_tiff(samples, **settings)).pixels


def draw_disc(x, y=50, radius=12):
    return cv2.GaussianBlur(cv2.circle(np.zeros((100, 200)), (x, y), radius, 1, -1), (0, 0), 1)


def add_noise(samples):
    return (samples + np.random.default_rng(0).normal(0, 5, np.shape(samples))).astype("u2")


ENCODINGS = [
    {"compression": "webp", "compressionargs": {"lossless": True}},
    {"compression": "lerc"},
    {"compression": "png"},
    {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
    {"compression": "jpegxl", "compressionargs": {"lossless": True}},
    {"compression": "zstd"},
    {"compression": "lzma"},
    {"bigtiff": True, "byteorder": ">"},
]


@pytest.mark.parametrize("settings", ENCODINGS)
def test_lossless_encodings_decode(photo, settings):
    assert np.array_equal(decode_tiff(photo, photometric="rgb", tile=(64, 64), **settings), photo)


@pytest.mark.parametrize("settings", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_colour_models_decode(photo, settings):
    indexed, cmyk = (Image.fromarray(photo).convert(mode) for mode in ("P", "CMYK"))
    colormap = np.resize(indexed.getpalette(), (256, 3)).T.astype("u2") * 257
    actual = decode_tiff(np.asarray(indexed), colormap=colormap, **settings)
    assert np.array_equal(actual, indexed.convert("RGB"))
    for samples in (np.asarray(cmyk), np.asarray(cmyk, "u2") * 257):
        assert np.array_equal(decode_tiff(samples, photometric="separated", **settings), photo)
    actual = decode_tiff(photo, photometric="rgb", compression="jpeg", **settings)
    assert np.abs(actual - photo.astype(int)).mean() < 6


def test_sparse_tiles_are_black(photo):
    tile = photo[:64, :64]
    settings = {"shape": (64, 128, 3), "dtype": "u1", "tile": (64, 64), "compression": "zlib"}
    actual = decode_tiff(iter([tile, None]), photometric="rgb", **settings)
    assert np.array_equal(actual, np.hstack([tile, 0 * tile]))


@pytest.mark.parametrize(
    ("settings", "axes"),
    [({"imagej": True}, "ZCYX"), ({"ome": True}, "ZCYX"), ({"ome": True}, "CZYX"), ({}, "CZYX")],
)
def test_channel_pages_of_the_first_slice_are_combined(photo, settings, axes):
    channels = photo.transpose(2, 0, 1)
    stack = np.stack([channels, ~channels], axes.index("Z"))
    actual = decode_tiff(stack, photometric="minisblack", metadata={"axes": axes}, **settings)
    assert np.array_equal(actual, photo)


def test_every_channel_with_objects_is_visible_and_noise_stays_dark():
    gains = {20: 30_000, 60: 0, 100: 200, 140: 9000, 180: 500}
    channels = add_noise([100 + gain * draw_disc(x) for x, gain in gains.items()])
    actual = decode_tiff(channels, imagej=True, metadata={"axes": "CYX"}).max(2)
    assert (actual[50, list(gains)] > 64).tolist() == [True, False, True, True, True]
    assert actual[:20].max() < 50


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_both_of_two_bands_are_visible(planarconfig):
    bands = add_noise([100 + 3000 * draw_disc(50), 100 + 300 * draw_disc(150)])
    bands = bands.transpose(1, 2, 0) if planarconfig == "contig" else bands
    actual = decode_tiff(bands, photometric="minisblack", planarconfig=planarconfig)
    assert (actual[50, [50, 100, 150]] > 128).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("count", "error", "cause"),
    [(3, ImageError, "channel 2 of 3 has no page"), (10**9, TooLargeError, "limit of 256")],
)
def test_declared_channels_without_pages_are_rejected(count, error, cause):
    description = f"ImageJ=1.54\nimages={count}\nchannels={count}\n"
    with pytest.raises(error, match=cause):
        decode_tiff(np.zeros((8, 8), "u2"), description=description, metadata=None)


@pytest.mark.parametrize("radius", [2, 3, 6])
@pytest.mark.parametrize(("background", "spot"), [(1000, 50_000), (40_000, -39_000)])
def test_an_outlier_region_does_not_reduce_contrast(radius, background, spot):
    samples = add_noise(background + 300 * draw_disc(50) + spot * draw_disc(150, radius=radius))
    actual = decode_tiff(samples)[..., 0].astype(int)
    assert actual[50, 50] - actual[50, 100] > 32
    assert (actual[50, 150] - actual[50, 100]) * np.sign(spot) > 32


@pytest.mark.parametrize("factor", [1, 256, 257])
def test_a_dark_high_bit_depth_image_equals_its_8_bit_original(photo, factor):
    expected = np.maximum(photo[:100, :200, 1] // 12, 255 * draw_disc(150, radius=3)).astype("u1")
    assert np.array_equal(decode_tiff(expected.astype("u2") * factor)[..., 0], expected)
