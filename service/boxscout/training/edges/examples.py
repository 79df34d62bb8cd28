"""Crops with edge targets, and the loss on them."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from boxscout.datasets.segmentations import SegmentedImage
from boxscout.training.augmentation import jitter_colours, warp_image

CROP_SIDE = 192
_EDGE_WEIGHT = 4.0
# VOC's background has unlabelled objects, and its objects have edges that BSDS500 would mark.
_VOC_BACKGROUND_WEIGHT = 0.25
_VOC_INTERIOR_WEIGHT = 0.7


@dataclass(frozen=True)
class EdgeExample:
    """An image (height, width, 3), with its edge probability and loss weight (height, width, 2)."""

    pixels: NDArray[np.uint8]
    target_and_weight: NDArray[np.float32]

    @classmethod
    def from_image(
        cls, pixels: NDArray[np.uint8], segmented: SegmentedImage, scale: float
    ) -> EdgeExample:
        pixels = np.asarray(
            cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        )
        segmented = segmented.resize((pixels.shape[1], pixels.shape[0]))
        # Annotations are off by about a pixel; the gain keeps a full line's peak near 1.
        blurred = cv2.GaussianBlur(segmented.compute_boundaries(), (0, 0), 0.8)
        target = np.minimum(blurred * 2, 1)
        weight = np.ones_like(target)
        if segmented.objects_only:
            is_object = segmented.segmentations[0] > 0
            weight[:] = np.where(is_object, _VOC_INTERIOR_WEIGHT, _VOC_BACKGROUND_WEIGHT)
            weight[cv2.dilate(target, np.ones((7, 7), np.uint8)) > 0.5] = 1
        return cls(pixels, np.dstack([target, weight]))

    def sample_crop(
        self, rng: np.random.Generator
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """A randomly scaled, rotated and mirrored square of both arrays, of side CROP_SIDE."""
        height, width = self.pixels.shape[:2]
        angle = rng.uniform(-180, 180) if rng.random() < 0.35 else rng.uniform(-10, 10)
        extent = np.array([width, height])
        centre = extent / 2 + rng.uniform(-0.5, 0.5, 2) * (extent - 0.75 * CROP_SIDE).clip(min=16)
        transform = np.asarray(
            cv2.getRotationMatrix2D(tuple(centre), angle, np.exp(rng.uniform(-0.25, 0.25))), float
        )
        transform[:, 2] -= centre
        transform[0] *= rng.choice([-1, 1])
        transform[:, 2] += CROP_SIDE / 2
        size = (CROP_SIDE, CROP_SIDE)
        pixels = jitter_colours(warp_image(self.pixels, transform, size), rng)
        return pixels, np.asarray(cv2.warpAffine(self.target_and_weight, transform, size))


def compute_edge_loss(logits: Tensor, target_and_weight: Tensor) -> Tensor:
    """Cross-entropy, with the rare edge pixels weighted up."""
    target, weight = target_and_weight.unbind(-1)
    return functional.binary_cross_entropy_with_logits(
        logits, target, weight, pos_weight=torch.tensor(_EDGE_WEIGHT)
    )
