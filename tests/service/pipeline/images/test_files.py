import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from boxscout import ImageError, TooLargeError
from boxscout.pipeline.images import Limits, OpenImage, crop_image, load_image, read_header
from tests.helpers import encode_image, make_noise, make_png_with_header_size

HEIC = Path(__file__).with_name("turned.heic")


def make_chunk(chunk_type, content=b""):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I4s", len(content), chunk_type) + content + struct.pack(">I", checksum)


def make_png(width, height, chunks=None, depth=8, colour_type=0):
    header = make_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, colour_type))
    return b"\x89PNG\r\n\x1a\n" + header + (chunks or make_chunk(b"IDAT")) + make_chunk(b"IEND")


def decode_pixels(source, *arguments, **options):
    return load_image(source, *arguments, **options).pixels


def make_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "WEBP", "PPM", "JPEG2000"])
def test_lossless_formats_decode(photo, format):
    assert np.array_equal(decode_pixels(encode_image(photo, format, lossless=True)), photo)


@pytest.mark.parametrize(
    ("mode", "format", "settings"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("RGB", "AVIF", {}),
        ("RGB", "GIF", {}),
        ("RGB", "WEBP", {}),
    ],
)
def test_lossy_formats_decode(photo, mode, format, settings):
    encoded = encode_image(Image.fromarray(photo).convert(mode), format, **settings)
    assert np.abs(decode_pixels(encoded) - photo.astype(int)).mean() < 6


def test_heic_decodes():
    # Red on the left and blue on the right, 64 x 32, with an orientation of a quarter turn.
    image = load_image(HEIC)
    assert (image.width, image.height) == (32, 64)
    np.testing.assert_allclose(image.pixels[[8, 56], 16], [[255, 0, 0], [0, 0, 255]], atol=12)


@pytest.mark.parametrize(
    ("transform", "orientation"),
    [
        (b"irot\0", 1),
        (b"irot\1", 8),
        (b"irot\2", 3),
        (b"irot\3", 6),
        (b"imir\0", 4),
        (b"imir\1", 2),
    ],
)
def test_heic_orientation_comes_from_the_container(transform, orientation, tmp_path):
    (path := tmp_path / "a.heic").write_bytes(HEIC.read_bytes().replace(b"irot\3", transform))
    assert read_header(path) == (64, 32, orientation)
    stored = decode_pixels(path, exif=False)
    np.testing.assert_allclose(stored[16, [8, 56]], [[255, 0, 0], [0, 0, 255]], atol=12)


def test_trailing_bytes_and_a_wrong_extension_are_ignored(photo_jpeg, tmp_path):
    (tmp_path / "a.PNG").write_bytes(photo_jpeg + b"a phone's motion clip")
    assert np.array_equal(decode_pixels(tmp_path / "a.PNG"), decode_pixels(photo_jpeg))


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP"])
def test_only_the_first_frame_is_decoded(format):
    first, second = (Image.new("RGB", (20, 10), colour) for colour in ("red", "blue"))
    encoded = encode_image(first, format, save_all=True, append_images=[second], lossless=True)
    assert (decode_pixels(encoded) == (255, 0, 0)).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_exif_orientation_is_applied(photo, orientation, format, tmp_path):
    (path := tmp_path / "image").write_bytes(
        encode_image(photo, format, exif=make_exif(orientation))
    )
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert read_header(path) == (300, 200, orientation)
    for max_side in (None, 250):
        loaded = load_image(path, max_side)
        assert (loaded.height, loaded.width) == expected.shape[:2]
        assert np.array_equal(loaded.pixels, decode_pixels(expected, max_side))
    assert np.array_equal(
        decode_pixels(path, exif=False), decode_pixels(encode_image(photo, format))
    )


@pytest.mark.parametrize(
    "broken", [b"Exif\0\0II*\0\xff\xff\xff\xff", b"Exif\0\0junk", make_exif(77)]
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_exif_is_ignored(photo, photo_jpeg, broken):
    assert np.array_equal(
        decode_pixels(encode_image(photo, "JPEG", exif=broken)), decode_pixels(photo_jpeg)
    )


@pytest.mark.parametrize("mode", ["L", "P", "1"])
def test_greyscale_palette_and_one_bit_images_decode(photo, mode):
    image = Image.fromarray(photo).convert(mode)
    assert np.array_equal(decode_pixels(encode_image(image)), image.convert("RGB"))


def test_transparent_pixels_have_no_effect(photo):
    alpha = np.full(photo.shape[:2], 255, np.uint8)
    alpha[:80] = 0
    expected = photo.copy()
    expected[:80] = 255
    assert np.array_equal(decode_pixels(encode_image(np.dstack([photo, alpha]))), expected)


def test_a_large_jpeg_keeps_its_own_size_and_content(photo):
    large = Image.fromarray(photo).resize((4203, 2802))
    loaded = load_image(encode_image(large, "JPEG"), 512)
    assert (loaded.width, loaded.height, loaded.pixels.shape[1]) == (4203, 2802, 512)
    expected = np.asarray(large.resize(loaded.pixels.shape[1::-1]), int)
    assert np.abs(loaded.pixels - expected).mean() < 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"%PDF-1.7\n", "PDF"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
    ],
)
def test_non_images_are_identified(data, cause):
    with pytest.raises(ImageError, match=cause):
        load_image(data)


@pytest.mark.parametrize(
    "format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000"]
)
def test_a_truncated_file_is_rejected(photo, format):
    encoded = encode_image(photo, format)
    with pytest.raises(ImageError, match="cut off"):
        load_image(encoded[: len(encoded) // 2])


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "BMP"]), st.integers(0, 200), st.integers(0, 255)
)
def test_a_damaged_file_decodes_or_is_refused(format, offset, value):
    encoded = bytearray(encode_image(make_noise(20, 12), format))
    encoded[offset] = value
    try:
        shape = decode_pixels(encoded, limits=Limits(max_pixels=10**6)).shape
    except ImageError, TooLargeError:
        shape = (1, 1, 3)
    assert shape[2] == 3


@pytest.mark.parametrize("side", [15_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    encoded = make_png_with_header_size(side)
    with pytest.raises(TooLargeError, match="200,000,000 pixels"):
        load_image(encoded)


def test_too_many_bytes_are_refused_before_reading(tmp_path):
    with (tmp_path / "sparse.jpg").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(TooLargeError, match="67,108,864 bytes"):
        load_image(tmp_path / "sparse.jpg")


def test_a_very_tall_image_is_refused_from_the_header():
    with pytest.raises(TooLargeError, match="1,000,000 pixels a side"):
        load_image(make_png(1, 199_000_000))


@pytest.mark.parametrize(
    ("depth", "colour_type", "cause"),
    [
        (8, 6, "100,000,000 pixels for PNG with transparency"),
        (16, 2, "66,666,666 pixels for a deep"),
    ],
)
def test_encodings_that_need_more_memory_have_lower_limits(depth, colour_type, cause):
    with pytest.raises(TooLargeError, match=cause):
        load_image(make_png(12_000, 12_000, depth=depth, colour_type=colour_type))


def test_progressive_jpeg_scan_count_is_limited(photo):
    encoded = bytearray(encode_image(photo, "JPEG", progressive=True))
    frame = encoded.index(b"\xff\xc2")
    encoded[frame + 5 : frame + 9] = struct.pack(">HH", 8000, 8000)
    assert OpenImage(encoded).width == 8000
    encoded[-2:-2] = encoded[encoded.rindex(b"\xff\xda") : -2] * 90
    with pytest.raises(TooLargeError, match="JPEG of 100 scans"):
        OpenImage(encoded)


def test_too_many_chunks_are_rejected():
    with pytest.raises(TooLargeError, match="chunks"):
        load_image(make_png(1, 1, make_chunk(b"IDAT") * 200_000))


def test_large_png_text_chunks_are_skipped(photo):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 2**21, zip=True)
    text.add_itxt("XML:com.adobe.xmp", "y" * 2**21, zip=True)
    assert np.array_equal(decode_pixels(encode_image(photo, pnginfo=text)), photo)


def test_png_exif_after_the_image_data_is_applied(tmp_path):
    rows = make_chunk(b"IDAT", zlib.compress(b"\0\x0a\x14")) + make_chunk(
        b"eXIf", make_exif(6).tobytes()[6:]
    )
    (path := tmp_path / "a.png").write_bytes(make_png(2, 1, rows))
    assert read_header(path) == (2, 1, 6)
    assert decode_pixels(path)[..., 0].tolist() == [[10], [20]]


@pytest.mark.parametrize(
    "encoded",
    [
        b"P2 3 1 15 0 5 15",
        b"P5 3 1 15 \0\5\x0f",
        b"P3 3 1 255 0 0 0 85 85 85 255 255 255",
        b"P5 3 1 1023 \0\0\1\x55\3\xff",
    ],
)
def test_ascii_and_16_bit_ppm_decode(encoded):
    assert decode_pixels(encoded)[0].tolist() == [[0] * 3, [85] * 3, [255] * 3]


def test_run_length_encoded_bmp_decodes():
    palette, runs = b"\0\0\xff\0\xff\0\0\0", b"\3\0\1\1\0\0\0\1"
    head = struct.pack("<2sI4xIIiiHHII8xI4x", b"BM", 70, 62, 40, 4, 1, 1, 8, 1, len(runs), 2)
    assert decode_pixels(head + palette + runs)[0].tolist() == [[255, 0, 0]] * 3 + [[0, 0, 255]]


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_downscaled_jpeg_is_accurate_at_its_far_edge(orientation):
    stored = np.zeros((401, 4001), np.uint8)
    stored[:, 3900:] = 255
    loaded = load_image(encode_image(stored, "JPEG", exif=make_exif(orientation)), 512)
    assert loaded.pixels.mean() / 255 * 4001 == pytest.approx(101, abs=1.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "GIF", "AVIF"])
def test_pillows_global_limit_applies_only_to_the_host_program(photo, format, monkeypatch):
    encoded = encode_image(photo, format)
    expected = decode_pixels(encoded)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.abs(decode_pixels(encoded) - expected.astype(int)).mean() < 2
    assert crop_image(OpenImage(encoded).decode_full(), (0, 0, 90, 80)).size == (90, 80)
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(encoded))


JPEG_SETTINGS = [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"optimize": True}]


@pytest.mark.parametrize("settings", JPEG_SETTINGS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_without_its_end_marker_decodes(photo, mode, settings):
    encoded = encode_image(
        Image.fromarray(photo).convert(mode), "JPEG", exif=make_exif(6), **settings
    )
    for max_side in (None, 64):
        for suffix in (b"", b"\xff", bytes(500)):
            assert np.array_equal(
                decode_pixels(encoded[:-2] + suffix, max_side), decode_pixels(encoded, max_side)
            )


@pytest.mark.parametrize("settings", JPEG_SETTINGS)
def test_a_jpeg_that_lacks_scan_data_is_rejected(photo, settings):
    encoded = encode_image(photo, "JPEG", **settings)
    last_marker = max(encoded.rfind(bytes([0xFF, code])) for code in (*range(0xD0, 0xD8), 0xDA))
    half = encoded[: len(encoded) // 2]
    for content in (encoded[:-12], encoded[:last_marker], half, half + bytes(len(encoded))):
        with pytest.raises(ImageError, match="cut off"):
            load_image(content)
