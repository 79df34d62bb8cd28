"""Scale samples of any bit depth to 8 bits, by the range that they use."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from boxscout_core.arrays import Pixels

# Data that spans this fraction of a standard range, such as 0 to 1 or 12 bits, is not stretched.
_MIN_RANGE_FRACTION = 1 / 3
# Pixels sampled to estimate the range. Grey (thermal) images may contain small hot objects.
_GREY_SAMPLE_SIZE, _COLOUR_SAMPLE_SIZE = 2**19, 2**15
_BATCH_SIZE = 2**18
# Only infinity and the no-data value of floats are larger.
_MAX_MAGNITUDE = 1e38
# If all but one of these fractions of the pixels, at each end, span under 1/8 of the range, each
# tail is compressed into _TAIL_LEVELS levels, so that a bright spot does not hide the rest.
_TAIL_FRACTIONS = np.array([0.0003, 0.001, 0.003, 0.01, 0.02])
_MIN_TAIL_RATIO, _TAIL_LEVELS = 8, 48
# After a 3 x 3 median filter, pure noise spans about 4 of its standard deviations.
_MIN_STRUCTURE_TO_NOISE = 6


def scale_to_uint8(values: NDArray[Any], visible: NDArray[Any] | None = None) -> Pixels:
    """Scale (height, width, channels) samples. Those where ``visible`` is 0 are ignored."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool_:
        return np.asarray(values * np.uint8(255))
    height, width, channels = values.shape
    grid = _make_sampling_grid(values)
    sample = values[grid].astype(np.float64)
    if visible is not None:
        sample[visible[grid] == 0] = np.nan
    scaled = np.empty(values.shape, np.uint8)
    row_count = max(1, _BATCH_SIZE // (width * channels))
    with np.errstate(over="ignore", invalid="ignore"):
        tone_curve = _make_tone_curve(sample, is_float=values.dtype.kind == "f")
        for top in range(0, height, row_count):
            band = values[top : top + row_count].astype(np.result_type(values.dtype, np.float32))
            # Unlike clip, fmax maps NaN to 0.
            scaled[top : top + row_count] = np.fmin(np.fmax(tone_curve(band), 0), 255)
    return scaled


def has_structure(values: NDArray[Any]) -> bool:
    """Whether samples of shape (height, width, channels) vary by more than their noise."""
    with np.errstate(over="ignore", invalid="ignore"):
        sample = values[_make_sampling_grid(values)].astype(np.float64)
        smoothed, _ = _apply_median_filter(sample)
        return _exceeds_noise(float(np.ptp(smoothed)), sample)


def scale_full_range(values: NDArray[Any]) -> Pixels:
    """Scale alpha, ink or palette values of any depth to uint8, without stretching contrast."""
    if values.dtype == np.uint8:
        return values
    values = np.nan_to_num(values.astype(np.float32))
    max_value = float(values.max())
    full_scale = 1 if max_value <= 1 else _count_levels(max_value) - 1
    return np.asarray((values * (255 / full_scale)).round().clip(0, 255), np.uint8)


def _make_sampling_grid(values: NDArray[Any]) -> tuple[slice, slice]:
    height, width, channels = values.shape
    sample_size = _GREY_SAMPLE_SIZE if channels == 1 else _COLOUR_SAMPLE_SIZE
    step = slice(None, None, math.ceil(math.sqrt(height * width / sample_size)))
    return step, step


def _make_tone_curve(
    sample: NDArray[np.float64], is_float: bool
) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """A function from samples to 8-bit levels, which the caller clips and rounds down."""
    smoothed, median = _apply_median_filter(sample)
    low, high = _find_used_range(sample, smoothed, median)
    is_unit = is_float and high <= 1
    levels = 1 if is_unit else _count_levels(high)
    bulk_low, bulk_high = _find_bulk_range(sample, smoothed + np.float64(median), low, high)
    if (bulk_low, bulk_high) != (low, high) and not _is_widened(sample, levels):
        gain = 255 / (bulk_high - bulk_low)
        dark_levels = min((bulk_low - low) * gain, _TAIL_LEVELS)
        bright_levels = min((high - bulk_high) * gain, _TAIL_LEVELS)
        knots = [low, bulk_low, bulk_high, high]
        knot_levels = [0, dark_levels, 255 - bright_levels, 255]
        return lambda values: np.interp(values, knots, knot_levels) + 0.5
    keeps_contrast = high - low >= _MIN_RANGE_FRACTION * levels or (
        is_unit and _has_uint8_steps(sample)
    )
    if low < high and (low < 0 or not keeps_contrast):
        return lambda values: (values - low) * (255 / (high - low)) + 0.5
    # Dropping the low bits inverts both standard ways to widen 8 bits: shifting and replication.
    return lambda values: (
        values * (255 if is_unit else 256 / levels) + (0.5 if levels <= 256 else 0)
    )


def _find_bulk_range(
    sample: NDArray[np.float64], smoothed: NDArray[np.float64], low: float, high: float
) -> tuple[float, float]:
    """The range of ``smoothed`` without its long tails, or ``low, high`` if it has none."""
    in_range = smoothed[(smoothed >= low) & (smoothed <= high)]
    if in_range.size:
        quantiles = np.quantile(in_range, [_TAIL_FRACTIONS, 1 - _TAIL_FRACTIONS])
        for bulk_low, bulk_high in quantiles.T.tolist():
            span = bulk_high - bulk_low
            if span * _MIN_TAIL_RATIO < high - low and _exceeds_noise(span, sample):
                low, high = bulk_low, bulk_high
    return low, high


def _exceeds_noise(span: float, sample: NDArray[np.float64]) -> bool:
    """The mean difference between neighbours estimates the noise's standard deviation."""
    differences = np.fmin(np.abs(np.diff(sample, axis=1)), span)[np.isfinite(sample[:, 1:])]
    return bool(differences.size and span > _MIN_STRUCTURE_TO_NOISE * differences.mean())


def _is_widened(sample: NDArray[np.float64], levels: int) -> bool:
    """Whether ``sample`` holds 8-bit values that were multiplied to fill 0 to ``levels``."""
    valid = sample[np.isfinite(sample)]
    return any(
        _has_uint8_steps(valid / white) for white in (levels * 255 / 256, max(1, levels - 1))
    )


def _count_levels(max_value: float) -> int:
    return 1 << max(8, int(max(max_value, 0)).bit_length())


def _has_uint8_steps(sample: NDArray[np.float64]) -> bool:
    steps = sample * 255
    return bool(steps.max() > 0.5 and np.abs(steps - steps.round()).max() < 1e-3)


def _apply_median_filter(sample: NDArray[np.float64]) -> tuple[NDArray[Any], float]:
    """The 3 x 3 medians minus the global median, for float32 precision; and the global median."""
    is_valid = np.abs(sample) < _MAX_MAGNITUDE
    valid = sample[is_valid]
    median = float(np.partition(valid, valid.size // 2)[valid.size // 2]) if valid.size else 0
    return cv2.medianBlur(np.where(is_valid, sample - median, 0).astype(np.float32), 3), median


def _find_used_range(
    sample: NDArray[np.float64], smoothed: NDArray[Any], median: float
) -> tuple[float, float]:
    """The minimum and maximum, excluding hot pixels, dead pixels and a no-data value."""
    valid = sample[np.abs(sample) < _MAX_MAGNITUDE]
    if not valid.size:
        return 0, 0
    low, high = float(smoothed.min()), float(smoothed.max())
    if low == high:
        return float(valid.min()), float(valid.max())
    # A single value far from all others is a no-data value or sensor saturation.
    low_padding = high_padding = 0.0
    inner = smoothed[(smoothed > low) & (smoothed < high)]
    if inner.size and (span := float(np.ptp(inner))):
        if inner.min() - low > 2 * span:
            low, low_padding = float(inner.min()), span / 16
        if high - inner.max() > 2 * span:
            high, high_padding = float(inner.max()), span / 16
    # The median filter also removed ordinary highlights, which are close to the range.
    margin = (high - low) / 4
    inliers = valid[(valid >= median + low - margin) & (valid <= median + high + margin)]
    return float(inliers.min()) - low_padding, float(inliers.max()) + high_padding
