"""Detect an encoded image's format, read its header, and select its decoder."""

import io
import math
import struct
from functools import partial
from typing import IO, Any, cast

import cv2
import numpy as np
import pi_heif
from PIL import Image, ImageFile, UnidentifiedImageError

from boxscout.errors import BoxscoutError, ImageError
from boxscout.pipeline.images import jpeg
from boxscout.pipeline.images.headers import (
    Decoder,
    Header,
    Size,
    compute_deep_pixel_cost,
    get_oriented_size,
    read_exif_orientation,
)
from boxscout.pipeline.images.heif import read_heif_orientation
from boxscout.pipeline.images.limits import ReadLimitedFile
from boxscout.pipeline.images.pillow_limit import use_pixel_limit
from boxscout.pipeline.images.pixels import convert_image, convert_samples, is_deep

pi_heif.register_heif_opener()

# An allowlist: some of Pillow's other readers start programs, such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
_OTHER_TYPES = {b"%PDF": "a PDF", b"<": "HTML or XML", b"{": "JSON", b"PK": "a ZIP archive"}
_PNG_SIGNATURE, _TIFF_SIGNATURES = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Text chunks and colour profiles are unused, and may decompress to any size.
_PNG_HEADER_CHUNKS = (b"IHDR", b"CgBI", b"PLTE", b"tRNS", b"eXIf")

# Cost factors relative to 8-bit RGB: video codecs, a second copy, JPEG 2000, one JPEG scan.
_VIDEO_CODECS, _VIDEO_COST = ("WEBP", "AVIF", "HEIF"), 3
_COPY_COST = 2
_JPEG2000_COST = 8
_SCAN_COST = 1 / 12


def open_file(file: IO[bytes], max_pixels: int, header_only: bool = False) -> Decoder:
    """With ``header_only``, pixel data is not read, and only the result's ``header`` is valid."""
    prefix = file.read(256)
    if not prefix:
        raise ImageError("the image is empty (0 bytes)")
    file.seek(0)
    try:
        if prefix.startswith(_TIFF_SIGNATURES):
            from boxscout.pipeline.images.tiff import open_tiff  # tifffile is slow to import.

            if decoder := open_tiff(file, header_only):
                return decoder
        elif prefix.startswith(_PNG_SIGNATURE):
            file = _strip_png_metadata(file, header_only)
        with use_pixel_limit(max_pixels):
            return _make_decoder(Image.open(file, formats=_FORMATS), file, header_only)
    except BoxscoutError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError(_describe_unknown_format(prefix)) from error
    except Exception as error:  # Decoders raise many exception types for a corrupt file.
        raise ImageError(f"the image's header is damaged or cut off: {error}") from error


def _make_decoder(image: ImageFile.ImageFile, file: IO[bytes], header_only: bool) -> Decoder:
    format, data_offset = image.format or "", file.tell()
    is_oriented = format in ("TIFF", "HEIF")
    orientation = read_heif_orientation(file) if format == "HEIF" else read_exif_orientation(image)
    header = Header(*get_oriented_size(image.size, orientation if is_oriented else 1), orientation)
    decoder = Decoder(
        header, partial(convert_image, image), format, applies_orientation=is_oriented
    )
    if header_only:
        return decoder
    if format == "JPEG2000":
        return decoder._replace(cost=_JPEG2000_COST)
    if format == "AVIF":
        decoder = decoder._replace(decode=partial(_decode_avif, image, file))
    if format in _VIDEO_CODECS:
        return decoder._replace(cost=_VIDEO_COST)

    codec, arguments = image.tile[0].codec_name, cast(Any, image.tile[0].args)
    max_value = arguments[-1] if codec == "ppm" else 255
    is_deep_png = format == "PNG" and ";16" in arguments
    costs = {format: 1.0}
    # Pillow truncates deep colour to its upper 8 bits, and its pure-Python decoders are slow.
    if is_deep_png or codec in Image.DECODERS:
        decoder = decoder._replace(decode=partial(_decode_with_opencv, file, max_value))
        costs[format] = _COPY_COST
    if is_deep(image) or is_deep_png or max_value > 255:
        costs = {f"a deep {format}": compute_deep_pixel_cost(4 if is_deep(image) else 6)}
    if image.has_transparency_data or image.mode in ("CMYK", "LAB"):
        costs[f"{format} with transparency or in CMYK"] = _COPY_COST
    if format in ("JPEG", "MPO") and image.info.get("progressive"):
        scan_count = sum(1 for _ in jpeg.SCAN_HEADER.finditer(_read_content(file)))
        costs[f"a JPEG of {scan_count} scans"] = scan_count * _SCAN_COST
    if format in ("JPEG", "MPO") and jpeg.lacks_eoi(content := _read_content(file), data_offset):
        image = Image.open(ReadLimitedFile(content + jpeg.EOI), formats=["JPEG"])
        decoder = decoder._replace(decode=partial(_decode_without_eoi, image, content, data_offset))
        costs["a JPEG without an end marker"] = _COPY_COST * max(costs.values())
    encoding = max(costs, key=costs.__getitem__)
    return decoder._replace(
        encoding=encoding, cost=costs[encoding], reduce=partial(_set_draft_size, image)
    )


def _set_draft_size(image: Image.Image, size: Size) -> tuple[float, float] | None:
    """Have libjpeg decode at 1/2, 1/4 or 1/8 scale, which is several times cheaper."""
    draft = image.draft(None, size)
    return draft[1][2:] if draft else None


def _decode_without_eoi(image: Image.Image, content: bytes, scan_offset: int) -> Image.Image:
    jpeg.check_scans_complete(content, scan_offset, len(image.getbands()))
    return convert_image(image)


def _decode_avif(image: Image.Image, file: IO[bytes]) -> Image.Image:
    """Pillow passes half of its global limit to libavif, so imagecodecs decodes larger images."""
    if image.width * image.height <= (Image.MAX_IMAGE_PIXELS or math.inf) / 2:
        return convert_image(image)
    from imagecodecs import avif_decode

    return convert_samples(np.atleast_3d(avif_decode(_read_content(file), index=0, numthreads=1)))


def _decode_with_opencv(file: IO[bytes], max_value: int) -> Image.Image:
    # A plain-text PPM must end in white space.
    samples = cv2.imdecode(
        np.frombuffer(_read_content(file) + b"\n", np.uint8), cv2.IMREAD_UNCHANGED
    )
    if samples is None:
        raise ValueError("its pixels do not decode")
    if max_value < 255:
        samples = cv2.convertScaleAbs(samples, alpha=255 / max_value)
    return convert_samples(np.atleast_3d(samples), bgr=True)


def _strip_png_metadata(file: IO[bytes], header_only: bool) -> IO[bytes]:
    """The PNG with only the chunks that determine its pixels, and with EXIF before IDAT."""
    header_chunks, data_chunks = [file.read(len(_PNG_SIGNATURE))], list[bytes]()
    while len(chunk_header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", chunk_header)
        if chunk_type == b"IEND":
            break
        if chunk_type in _PNG_HEADER_CHUNKS:
            header_chunks += chunk_header, file.read(length + 4)
        elif chunk_type == b"IDAT" and not header_only:
            data_chunks += chunk_header, file.read(length + 4)
        else:
            file.seek(length + 4, io.SEEK_CUR)
    else:
        if not header_only:
            return io.BytesIO(b"".join(header_chunks + data_chunks))
    return io.BytesIO(b"".join([*header_chunks, *data_chunks, b"\0\0\0\0IEND\xaeB`\x82"]))


def _read_content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _describe_unknown_format(prefix: bytes) -> str:
    for signature, file_type in _OTHER_TYPES.items():
        if prefix.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(signature):
            return f"this is {file_type}, not an image"
    return f"this is not an image in {', '.join(_FORMATS)}, or its header is damaged or cut off"
