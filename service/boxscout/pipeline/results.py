"""What every interface returns."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from boxscout.errors import InvalidInputError
from boxscout.pipeline.drawing import draw_boxes
from boxscout.pipeline.images import Channels, ImageSource, Limits, OpenImage, crop_image
from boxscout.pipeline.images.pixels import convert_to_array
from boxscout_core.arrays import Floats, Pixels
from boxscout_core.boxes import clip_boxes, compute_box_sizes

if TYPE_CHECKING:
    import supervision

Label = int | str
# Below this probability, the likeliest class is more likely wrong than right.
MIN_LABEL_CONFIDENCE = 0.5


class Column(NamedTuple):
    """A per-box attribute of ``Proposals``."""

    key: str  # in a box's JSON object
    dtype: type[np.generic] | None  # None: a list of labels


# By attribute of Proposals. The protobuf message has fields of the same names.
COLUMNS = {
    "boxes": Column("box", np.float32),
    "scores": Column("score", np.float32),
    "ious": Column("iou", np.float32),
    "labels": Column("label", None),
    "confidences": Column("confidence", np.float32),
    "indexes": Column("index", np.intp),
    "features": Column("features", np.float32),
    "embeddings": Column("embedding", np.float32),
}


@dataclass(frozen=True, eq=False)
class Proposals:
    """Boxes in the pixels of the image as it is displayed.

    Indexing with a mask, a slice or indexes gives a result that holds those boxes.

    Attributes
    ----------
    width, height
        Of the image as it is displayed.
    boxes : (n, 4) float32
        ``x1, y1, x2, y2`` with ``0 <= x1 < x2 <= width``.
    scores : (n,) float32
        From 0 to 1, best first. ``refine`` keeps the caller's order and scores.
    ious : (n,) float32 or None
        Each box's predicted IoU with its object; None without a refiner.
    features : (n, 256) float32 or None
        With ``features=True``.
    embeddings : (n, 128) float32 or None
        With ``embeddings=True``: unit vectors whose dot product is high for objects of one class.
    labels, confidences
        With ``labels=True``: each box's likeliest class, and its probability. ``refine`` gives
        the caller's labels.
    class_names
        With ``labels=True``, from a ``Proposer``: all of the refiner's classes, in order.
    indexes
        From ``refine``: each box's index in the caller's list.
    options
        The options that were used, with defaults filled in.
    timings
        Milliseconds by stage. Those of tiles are added up, though they may run at once.

    Examples
    --------
    >>> result = Proposals(64, 48, np.float32([[8, 8, 40, 24], [0, 0, 9, 9]]), np.float32([0.9, 0]))
    >>> result[result.scores > 0.5].xywh.tolist()
    [[8.0, 8.0, 32.0, 16.0]]
    """

    width: int
    height: int
    boxes: Floats
    scores: Floats
    ious: Floats | None = None
    features: Floats | None = None
    indexes: NDArray[np.intp] | None = None
    labels: Sequence[Label] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    confidences: Floats | None = None
    embeddings: Floats | None = field(default=None, kw_only=True)
    class_names: Sequence[str] = field(default=(), repr=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, key: slice | ArrayLike) -> Self:
        if isinstance(key, tuple) and len(key) == 1:  # from np.where or np.nonzero
            key = key[0]
        selector: Any = key if isinstance(key, slice) else convert_to_array(key)
        if not isinstance(key, slice):
            is_mask = selector.dtype == np.bool_ and selector.shape == (len(self),)
            is_indexes = selector.dtype.kind in "iu" and selector.ndim <= 1
            if isinstance(key, tuple) or not (is_mask or is_indexes or selector.shape == (0,)):
                raise InvalidInputError(
                    f"index a result with a slice, integers or a mask of shape ({len(self)},), not "
                    f"{type(key).__name__} of shape {selector.shape}; `labels` is a list, so a "
                    "mask for a class is `[label == name for label in result.labels]`"
                )
            selector = selector if is_mask else selector.astype(np.intp)
        rows = np.atleast_1d(np.arange(len(self))[selector])
        columns: dict[str, Any] = {
            name: values[rows] if COLUMNS[name].dtype else [values[row] for row in rows]
            for name, values in self.get_columns().items()
        }
        return replace(self, **columns)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    @property
    def xywh(self) -> Floats:
        """The boxes as ``x, y, width, height``, as COCO and OpenCV have them."""
        return np.hstack([self.boxes[:, :2], compute_box_sizes(self.boxes)])

    @property
    def confident_labels(self) -> list[Label | None] | None:
        """``labels``, with None for a predicted class whose confidence is under 0.5."""
        if self.labels is None or self.confidences is None:
            return None if self.labels is None else list(self.labels)
        pairs = zip(self.labels, self.confidences.tolist(), strict=True)
        return [label if value >= MIN_LABEL_CONFIDENCE else None for label, value in pairs]

    def crops(self, image: ImageSource, *, channels: Channels = "rgb") -> list[Pixels]:
        """Each box's pixels, as an RGB array. ``image`` is the one that was searched."""
        rgb_image, boxes = self._load_image_and_scale_boxes(image, channels)
        corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
        return [
            np.array(crop_image(rgb_image, box))
            for box in clip_boxes(corners, *rgb_image.size).tolist()
        ]

    def draw(self, image: ImageSource, *, channels: Channels = "rgb") -> Image.Image:
        """A copy of the image with each box, its score, and its confident class or else its rank.

        ``image`` is the one that was searched, or a resized copy of it.
        """
        rgb_image, boxes = self._load_image_and_scale_boxes(image, channels)
        rgb_image = rgb_image.copy()
        rgb_image.info.clear()  # Its orientation has been applied.
        labels = enumerate(self.confident_labels or [None] * len(self), 1)
        names = [f"{rank}:" if label is None else label for rank, label in labels]
        hues = {name: hue for hue, name in enumerate(dict.fromkeys(names))}
        captions = [f"{name} {score:.2f}" for name, score in zip(names, self.scores, strict=True)]
        draw_boxes(rgb_image, boxes, captions, [hues[name] for name in names])
        return rgb_image

    def get_columns(self) -> dict[str, Any]:
        """What this result holds for each box, by attribute."""
        return {name: values for name in COLUMNS if (values := getattr(self, name)) is not None}

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, without the timings: the same request always gives the same one."""
        rows = [
            {"box": box, "score": score, "iou": None}
            for box, score in zip(self.boxes.tolist(), self.scores.tolist(), strict=True)
        ]
        for name, values in list(self.get_columns().items())[2:]:
            key, dtype = COLUMNS[name]
            for row, value in zip(rows, values.tolist() if dtype else values, strict=True):
                row[key] = value
        return {
            "width": self.width,
            "height": self.height,
            "proposals": rows,
            "options": self.options,
        }

    def to_supervision(self, class_names: Sequence[str] | None = None) -> supervision.Detections:
        """The boxes with their scores as ``confidence``, and the other columns in ``data``.

        An integer label is its own class id. The id of a name is its index in ``class_names``,
        which defaults to the refiner's classes, or else to the sorted names of this result. A box
        without a confident label is named ``object``, and has the id after the last class.
        """
        import supervision

        labels = self.confident_labels or [None] * len(self)
        names = {label for label in labels if isinstance(label, str)}
        class_names = class_names or self.class_names or sorted(names)
        if unknown_names := names.difference(class_names):
            raise InvalidInputError(f"class_names lacks {sorted(unknown_names)}")
        ids: dict[Any, int] = {name: index for index, name in enumerate([*class_names, None])}
        data: dict[str, Any] = {
            name: values
            for name, values in self.get_columns().items()
            if name not in ("boxes", "scores", "labels")
        }
        data["class_name"] = np.array(["object" if x is None else x for x in labels], str)
        class_ids = np.array([ids.get(label, label) for label in labels], int)
        return supervision.Detections(
            self.boxes.copy(), confidence=self.scores.copy(), class_id=class_ids, data=data
        )

    def to_bytes(self) -> bytes:
        """The size and the columns as an ``.npz`` file, without the options and the timings."""
        arrays: dict[str, Any] = {
            name: values if COLUMNS[name].dtype else json.dumps(values).encode()
            for name, values in self.get_columns().items()
        }
        buffer = io.BytesIO()
        np.savez(buffer, size=(self.width, self.height), **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, options: dict[str, Any] | None = None) -> Self:
        """Read what ``to_bytes`` of this or an earlier release wrote."""
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            width, height = arrays["size"].tolist()
            columns: dict[str, Any] = {
                name: arrays[name] if column.dtype else json.loads(arrays[name].item())
                for name, column in COLUMNS.items()
                if name in arrays
            }
        return cls(width, height, **columns, options=options or {})

    def _load_image_and_scale_boxes(
        self, image: ImageSource, channels: Channels
    ) -> tuple[Image.Image, Floats]:
        """The image as it was searched, and the boxes in its pixels."""
        # The image passed the limits of its Proposer or server, which may exceed the defaults.
        limits = Limits(sys.maxsize, max(Limits.max_pixels, 3 * self.width * self.height))
        exif = self.options.get("exif", True)
        rgb_image = OpenImage(image, exif=exif, channels=channels, limits=limits).decode_full()
        scale_x, scale_y = rgb_image.width / self.width, rgb_image.height / self.height
        if abs(scale_x - scale_y) * min(self.width, self.height) > 2 * max(1, scale_x):
            raise InvalidInputError(
                f"these boxes are for an image of {self.width} x {self.height}, "
                f"not {rgb_image.width} x {rgb_image.height}"
            )
        return rgb_image, self.boxes * np.array([scale_x, scale_y] * 2, np.float32)
