"""Match the entries of a proposal file to the images of a data set."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from boxscout.datasets import Sample, compute_fingerprint
from boxscout.datasets.names import ImageId, NameIndex, parse_id_number, strip_suffix


class ImageFinder:
    """Matches an entry by its file name, or by its id if it has no name."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._paths = [os.path.abspath(sample.path) for sample in samples]
        self._by_file: defaultdict[str, list[int]] = defaultdict(list)
        self._by_id: defaultdict[ImageId, list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            self._by_file[self._paths[index]].append(index)
            self._by_id[str(sample.id)].append(index)
            # VOC's "000042" is 42 in a list of COCO results.
            if (number := parse_id_number(sample.id)) is not None:
                self._by_id[number].append(index)
        self._indexes: dict[tuple[str, ImageId | None], int] = {}
        self._claimed_by: dict[int, str] = {}

    def find_index(self, name: str, image_id: ImageId | None) -> int:
        """Raise ValueError if no image or several match, or if another entry matched it."""
        if (name, image_id) not in self._indexes:
            self._indexes[name, image_id] = self._find_unique_index(name, image_id)
        return self._indexes[name, image_id]

    @cached_property
    def _by_name(self) -> NameIndex:
        return NameIndex(self._paths)

    @cached_property
    def _by_stem(self) -> NameIndex:
        return NameIndex(map(strip_suffix, self._paths))

    def _find_unique_index(self, name: str, image_id: ImageId | None) -> int:
        if not name and image_id is None:
            raise ValueError("it has neither `image` nor `id`")
        subject = f"the image {name!r}" if name else f"the id {image_id!r}"
        indexes = self._find_by_name(name, image_id) if name else self._find_by_id(image_id or 0)
        if not indexes:
            raise ValueError(f"{subject} is not in the data set")
        if len(indexes) > 1:
            raise ValueError(
                f"{subject} may be {self._paths[indexes[0]]} or {self._paths[indexes[1]]}"
            )
        if (first := self._claimed_by.setdefault(indexes[0], subject)) != subject:
            raise ValueError(f"{first} and {subject} both resolve to {self._paths[indexes[0]]}")
        return indexes[0]

    def _find_by_name(self, name: str, image_id: ImageId | None) -> list[int]:
        if indexes := self._by_file.get(os.path.abspath(name)):
            # A data set may list one file under two ids.
            return [index for index in indexes if self._samples[index].id == image_id] or indexes
        indexes = self._by_name.find_closest(name) or self._by_stem.find_closest(name)
        if not os.path.isfile(name):
            return indexes
        # The name is a local file, so only a copy of that file is the same image.
        digest, existing = (
            compute_fingerprint(name),
            [index for index in indexes if os.path.isfile(self._paths[index])],
        )
        return [index for index in existing if compute_fingerprint(self._paths[index]) == digest]

    def _find_by_id(self, image_id: ImageId) -> list[int]:
        indexes = self._by_id.get(image_id, [])
        if indexes or isinstance(image_id, int):
            return [index for index in indexes if self._samples[index].id == image_id] or indexes
        if image_id.isdecimal() and str(int(image_id)) == image_id:
            return self._by_id.get(int(image_id), [])
        # Other tools give a file's stem.
        return self._by_stem.find_closest(image_id) or self._by_name.find_closest(image_id)
