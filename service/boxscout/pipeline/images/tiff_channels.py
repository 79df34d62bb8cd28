"""Find the pages of a TIFF that are the channels of its first frame."""

import json
import math
import re

from tifffile import TiffFile, TiffPage

from boxscout.errors import TooLargeError

_MAX_CHANNEL_COUNT = 256
_OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^<>]*>")
_OME_ATTRIBUTE = re.compile(r"\b(DimensionOrder|Size[CTZ])\s*=\s*[\"'](\w+)")


def find_channel_pages(tiff: TiffFile) -> list[TiffPage]:
    """One page for each channel that ImageJ, OME or tifffile metadata declares, or the first page.

    ``TiffFile.series`` is not used: it opens the files that OME metadata names, and allocates
    memory by the declared sizes.
    """
    first = tiff.pages.first
    sizes = _read_axis_sizes(tiff) if first.samplesperpixel == 1 else {}
    if (channel_count := sizes.get("C", 1)) < 2:
        return [first]
    if channel_count > _MAX_CHANNEL_COUNT:
        raise TooLargeError(
            f"the TIFF has {channel_count} channel pages, over the limit of {_MAX_CHANNEL_COUNT}"
        )
    stride = math.prod(list(sizes.values())[: list(sizes).index("C")])
    pages = [first]
    for channel in range(1, channel_count):
        try:
            page = tiff.pages[channel * stride].aspage()
        except IndexError:
            if first.is_ome and "FileName" in first.description:  # The rest are in other files.
                break
            raise ValueError(f"channel {channel + 1} of {channel_count} has no page") from None
        if (page.shape, page.dtype, page.chunks) != (first.shape, first.dtype, first.chunks):
            raise ValueError(f"channel {channel + 1} differs from channel 1 in size or type")
        pages.append(page)
    return pages


def _read_axis_sizes(tiff: TiffFile) -> dict[str, int]:
    """The size of each axis across pages, from the fastest to the slowest."""
    first = tiff.pages.first
    if first.is_ome and (pixels := _OME_PIXELS.search(first.description)):
        attributes = dict(_OME_ATTRIBUTE.findall(pixels[0]))
        axes = attributes.get("DimensionOrder", "XYCZT")[2:]
        return {axis: int(attributes.get(f"Size{axis}", 1)) for axis in axes}
    if first.is_imagej:
        return {"C": int((tiff.imagej_metadata or {}).get("channels", 1))}
    if first.is_shaped and '"axes"' in first.description:
        metadata = json.loads(first.description)
        sizes = zip(metadata["axes"], map(int, metadata["shape"]), strict=False)
        return dict(reversed([(axis, size) for axis, size in sizes if axis not in "YXS"]))
    return {}
