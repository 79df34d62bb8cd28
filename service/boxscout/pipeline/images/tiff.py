"""Decode the TIFFs that Pillow misreads or rejects: deep, planar, multi-band, sparse and others."""

import math
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from boxscout.pipeline.images.composite import composite_channels
from boxscout.pipeline.images.depth import scale_full_range
from boxscout.pipeline.images.headers import ORIENTATIONS, Decoder, Header, compute_deep_pixel_cost
from boxscout.pipeline.images.limits import check_chunk_count
from boxscout.pipeline.images.pixels import composite_over_white
from boxscout.pipeline.images.tiff_channels import find_channel_pages

_COLOUR_BAND_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# Pillow decodes these with half of the memory that tifffile needs.
_PILLOW_COMPRESSIONS = {
    *(COMPRESSION.NONE, COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4),
    *(COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
    *(COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.LZMA, COMPRESSION.ZSTD),
}


def open_tiff(file: IO[bytes], header_only: bool) -> Decoder | None:
    """None for a TIFF that Pillow is to decode."""
    tiff = TiffFile(file, name="image")
    page = tiff.pages.first
    pages = [page] if header_only else find_channel_pages(tiff)
    check_chunk_count(sum(len(channel.dataoffsets) for channel in pages))
    if len(pages) == 1 and _should_use_pillow(page):
        return None
    orientation = page.tags.valueof(ExifTags.Base.Orientation)
    header = Header(
        page.imagewidth, page.imagelength, int(orientation) if orientation in ORIENTATIONS else 1
    )
    # Tiles may extend far beyond the image, and are decoded in full.
    sample_count = math.prod(page.chunks) * math.prod(page.chunked) if page.is_tiled else page.size
    byte_count = len(pages) * sample_count * np.dtype(page.dtype).itemsize
    bytes_per_pixel = byte_count // (header.width * header.height)
    encoding = f"a TIFF of {bytes_per_pixel} bytes a pixel"
    decode = partial(_decode_page, page) if len(pages) == 1 else partial(_decode_channels, pages)
    return Decoder(header, decode, encoding, compute_deep_pixel_cost(bytes_per_pixel))


def _should_use_pillow(page: TiffPage) -> bool:
    colour_count = _COLOUR_BAND_COUNTS.get(page.photometric)
    if not colour_count or page.dtype is None:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        return page.compression in _PILLOW_COMPRESSIONS  # tifffile cannot upsample chroma.
    is_planar = page.planarconfig == PLANARCONFIG.SEPARATE and page.samplesperpixel > 1
    return (
        page.dtype.char in "B?"
        and page.samplesperpixel <= (4 if colour_count > 1 else 1)
        and (not is_planar or page.photometric == PHOTOMETRIC.YCBCR)
        and page.compression in _PILLOW_COMPRESSIONS
        and not (page.parent.is_bigtiff and page.parent.byteorder == ">")
        and all(page.databytecounts)  # A sparse file omits its empty tiles.
    )


def _read_bands(page: TiffPage) -> NDArray[Any]:
    """The samples of the first depth slice, with shape (height, width, bands)."""
    # The shape is (planar bands, depth, height, width, interleaved bands).
    samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    bands = samples[..., 0].transpose(1, 2, 0) if len(samples) > 1 else samples[0]
    return np.abs(bands) if bands.dtype.kind == "c" else bands


def _decode_channels(pages: list[TiffPage]) -> Image.Image:
    return Image.fromarray(composite_channels([_read_bands(page) for page in pages]))


def _decode_page(page: TiffPage) -> Image.Image:
    bands, colour_count = _read_bands(page), _COLOUR_BAND_COUNTS[page.photometric]
    # As in Pillow, an undeclared fourth band is alpha.
    default_types = (EXTRASAMPLE.UNASSALPHA,) if (colour_count, bands.shape[2]) == (3, 4) else ()
    extra_types = dict(enumerate(page.extrasamples or default_types, colour_count))
    alpha_index = next((index for index, kind in extra_types.items() if kind in _ALPHA_TYPES), None)
    return composite_over_white(
        _convert_colours(page, bands[..., :alpha_index]),
        None if alpha_index is None else bands[..., alpha_index],
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=extra_types.get(alpha_index or 0) == EXTRASAMPLE.ASSOCALPHA,
    )


def _convert_colours(page: TiffPage, bands: NDArray[Any]) -> NDArray[Any]:
    """Grey or RGB samples of any depth, with shape (height, width, 1 or 3)."""
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return np.asarray(scale_full_range(page.colormap.T).take(bands[..., 0], axis=0))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return _convert_to_rgb("CMYK", scale_full_range(bands[..., :4]))
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.APERIO_JP2000_YCBC:
        return _convert_to_rgb("YCbCr", bands[..., :3])
    if page.bitspersample in (2, 4):
        bands = bands * np.uint8(255 // (2**page.bitspersample - 1))
    if bands.shape[2] == 2:
        return composite_channels([bands[..., :1], bands[..., 1:]])
    # Many programs declare deep colour, and satellite bands, as grey with extra samples.
    return bands[..., :3]


def _convert_to_rgb(mode: str, samples: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.frombytes(mode, samples.shape[1::-1], samples.tobytes()).convert("RGB"))
