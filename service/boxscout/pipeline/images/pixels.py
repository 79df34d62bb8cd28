"""Convert arrays, tensors and Pillow's modes to 8-bit RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxscout.errors import ImageError
from boxscout.pipeline.images.depth import scale_full_range, scale_to_uint8

_MAX_CHANNELS = 4


def convert_to_array(values: Any) -> NDArray[Any]:
    """Convert by the array protocol. A PyTorch tensor is first detached and moved to the CPU."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16.
            values = values.float()
    return np.asarray(values)


def move_channels_last(image: object) -> NDArray[Any]:
    """An array or a tensor as (height, width, channels), without a copy."""
    try:
        original = array = convert_to_array(image)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ImageError(f"cannot read this {type(image).__name__} as an array: {error}") from error
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[2] > _MAX_CHANNELS and len(array) in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] > _MAX_CHANNELS or not array.size:
        raise ImageError(
            "an image array has the shape (height, width), or 1 to 4 channels before or after "
            f"those, not {original.shape}"
        )
    if array.dtype.kind not in "buif":
        raise ImageError(f"an image array holds real numbers, not {array.dtype}")
    return array


def convert_samples(samples: NDArray[Any], bgr: bool = False) -> Image.Image:
    """Convert (height, width, channels) samples: grey or colour, with optional alpha last."""
    colour_count = 3 if samples.shape[2] >= 3 else 1
    colours = samples[..., colour_count - 1 :: -1] if bgr else samples[..., :colour_count]
    return composite_over_white(
        colours, samples[..., colour_count] if samples.shape[2] > colour_count else None
    )


def composite_over_white(
    colours: NDArray[Any],
    alpha: NDArray[Any] | None,
    *,
    inverted: bool = False,
    premultiplied: bool = False,
) -> Image.Image:
    """Blend ``colours`` (height, width, 1 or 3) of any depth with ``alpha`` (height, width)."""
    alpha = None if alpha is None else scale_full_range(alpha)
    scaled = scale_to_uint8(colours, alpha)
    scaled = ~scaled if inverted else scaled
    image = convert_image(Image.fromarray(scaled[..., 0] if scaled.shape[2] == 1 else scaled))
    if alpha is None:
        return image
    layer = Image.merge(
        "RGBa" if premultiplied else "RGBA", [*image.split(), Image.fromarray(alpha)]
    )
    return convert_image(layer)


def convert_image(image: Image.Image) -> Image.Image:
    """Return ``image`` itself if it is already RGB."""
    image.load()
    if is_deep(image):  # Pillow's own conversion would clip.
        return convert_samples(np.asarray(image)[..., None])
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))
