"""Select the split of a data set."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from boxscout.datasets.names import normalize_name
from boxscout.errors import DatasetError

EVALUATION_SPLITS = ("test", "val", "trainval", "train")
TRAINING_SPLITS = ("trainval", "train")
_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


def normalize_split_name(name: str) -> str:
    """Normalise a split's name: ``val``, ``valid`` and ``Validation`` are one split."""
    return _ALIASES.get(normalize_name(name), normalize_name(name))


def choose_split(root: Path, available: Collection[str], requested: Sequence[str]) -> str | None:
    """The first of ``requested`` that is ``available``, or None if the data set has no splits."""
    split = next((name for name in map(normalize_split_name, requested) if name in available), None)
    if not split and (standard := [name for name in EVALUATION_SPLITS if name in available]):
        raise DatasetError(
            f"{root}: has {' and '.join(standard)}, but no {' or '.join(requested)} split"
        )
    return split


def group_by_split(root: Path, images: Iterable[Path]) -> dict[str, list[Path]]:
    """Group the images by split, if each is in a directory like ``train/`` or ``images/train/``."""
    groups = defaultdict(list)
    for image in images:
        directories = map(normalize_split_name, image.parent.relative_to(root).parts[:2])
        if not (split := next((name for name in directories if name in EVALUATION_SPLITS), None)):
            return {}
        groups[split].append(image)
    return groups
