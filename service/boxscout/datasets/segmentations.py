"""Images with region labels, from which edge detectors learn: BSDS500 and VOC's object masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.io import loadmat
from scipy.ndimage import distance_transform_edt

from boxscout.datasets import TRAINING_SPLITS, list_images
from boxscout.datasets.voc import is_voc
from boxscout.errors import DatasetError
from boxscout_core.edges.forest import find_region_borders

_VOC_VOID = 255


@dataclass(frozen=True)
class SegmentedImage:
    """An image with one segmentation per annotator."""

    path: Path
    segmentations: NDArray[np.uint16]  # (annotators, height, width)
    objects_only: bool  # region 0 is then unsegmented background

    def resize(self, size: tuple[int, int]) -> SegmentedImage:
        """Resize the segmentations to ``size``, which is (width, height)."""
        segmentations = [
            cv2.resize(regions, size, interpolation=cv2.INTER_NEAREST_EXACT)
            for regions in self.segmentations
        ]
        return replace(self, segmentations=np.stack(segmentations))

    def compute_boundaries(self) -> NDArray[np.float32]:
        """The fraction of annotators who marked each pixel as a boundary; shape (height, width)."""
        return np.asarray(find_region_borders(self.segmentations).mean(0, np.float32))


def read_segmentations(
    root: Path, splits: Sequence[str] = ("train", "val")
) -> list[SegmentedImage]:
    """Read the ``splits`` of BSDS500, or the object masks of a VOC training list."""
    images = _read_voc_masks(root) if is_voc(root) else _read_bsds(root, splits)
    if not images:
        raise DatasetError(
            f"{root}: found neither groundTruth/train/*.mat (BSDS500) "
            "nor SegmentationObject/*.png (VOC)"
        )
    return images


def _read_bsds(root: Path, splits: Sequence[str]) -> list[SegmentedImage]:
    return [
        SegmentedImage(
            root / "images" / split / f"{path.stem}.jpg",
            np.stack(
                [annotator["Segmentation"][0, 0] for annotator in loadmat(path)["groundTruth"][0]]
            ),
            objects_only=False,
        )
        for split in splits
        for path in sorted((root / "groundTruth" / split).glob("*.mat"))
    ]


def _read_voc_masks(root: Path) -> list[SegmentedImage]:
    return [
        SegmentedImage(sample.path, _read_mask_without_void(mask_path)[None], objects_only=True)
        for sample in list_images(root, TRAINING_SPLITS).samples
        if (
            mask_path := sample.path.parents[1] / "SegmentationObject" / f"{sample.id}.png"
        ).exists()
    ]


def _read_mask_without_void(mask_path: Path) -> NDArray[np.uint16]:
    """Assign the void pixels around each VOC object to the nearest region."""
    with Image.open(mask_path) as image:
        regions = np.asarray(image)
    nearest = distance_transform_edt(
        regions == _VOC_VOID, return_distances=False, return_indices=True
    )
    return np.asarray(cv2.medianBlur(regions[tuple(nearest)], 3), np.uint16)
