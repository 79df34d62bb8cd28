"""The training data of an edge detector."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from boxscout.datasets import TRAINING_SPLITS, compute_fingerprint, is_dataset, read_dataset
from boxscout.datasets.segmentations import SegmentedImage, read_segmentations
from boxscout.training.runs import CONTENT_KEY, index_counts_by_name


@dataclass(frozen=True)
class SegmentedData:
    """The images of all data sets, and the fields that a run records for them."""

    images: list[SegmentedImage]
    fingerprints: list[str]
    record: dict[str, object]

    @classmethod
    def read(cls, roots: Sequence[Path]) -> SegmentedData:
        datasets = [(root.resolve().name, read_segmentations(root)) for root in roots]
        images = [image for _, subset in datasets for image in subset]
        fingerprints = [compute_fingerprint(image.path) for image in images]
        digest = hashlib.sha256("".join(fingerprints).encode())
        for image in images:
            digest.update(image.segmentations.tobytes())
        term_lists = (
            read_dataset(root, TRAINING_SPLITS).terms for root in roots if is_dataset(root)
        )
        record: dict[str, object] = {
            "images": index_counts_by_name((name, len(subset)) for name, subset in datasets),
            CONTENT_KEY: digest.hexdigest(),
            "terms": [statement for terms in term_lists for statement in terms],
        }
        return cls(images, fingerprints, record)
