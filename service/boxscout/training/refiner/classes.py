"""Train RefinedBox's Fast R-CNN branch, which gives each refined box its class."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from boxscout.datasets import Dataset
from boxscout.datasets.classes import get_class_key
from boxscout.training.loop import Schedule, fit_model
from boxscout.training.refiner.inference import PreparedView
from boxscout.training.refiner.scenes import Labels
from boxscout.training.runs import Run
from boxscout_core import box_iou
from boxscout_models.networks.refiner.branches import Classifier, make_classifier_inputs
from boxscout_models.refiner.dense import clip_to_image

_CANDIDATE_COUNT, _REFINED_BOX_COUNT, _POSITIVE_IOU = 40, 20, 0.5
_EPOCHS, _BATCH_SIZE, _MIN_STEPS, _RATE, _DROPOUT = 8, 256, 200, 2e-3, 0.2


def index_classes(datasets: Sequence[Dataset]) -> tuple[list[str], dict[str, int]]:
    """The classes in the order that the data sets declare them, and each label's index.

    Spellings from different sets become one class; a set's own stay apart.
    """
    sets = [dataset.class_names for dataset in datasets]
    counts = [Counter(map(get_class_key, names)) for names in sets]
    ambiguous = {key for count in counts for key in count if count[key] > 1}
    labels = list(dict.fromkeys(chain(*sets)))
    spellings = {
        get_class_key(x): x for x in sorted(labels, key=lambda x: (x == get_class_key(x), x))
    }
    names = {x: x if get_class_key(x) in ambiguous else spellings[get_class_key(x)] for x in labels}
    classes = list(dict.fromkeys(names.values()))
    return classes, {label: classes.index(name) for label, name in names.items()}


@dataclass(frozen=True)
class ClassExamples:
    """One scene's boxes, and the classes that each may have; background is the last."""

    inputs: Tensor  # float16, to halve the memory
    allowed: Tensor

    @classmethod
    def from_view(
        cls,
        view: PreparedView,
        labels: Labels,
        class_indexes: Mapping[str, int],
        labelled: Collection[str],
    ) -> ClassExamples:
        """``class_indexes`` gives each label's class. Those not in ``labelled`` may be anywhere."""
        refiner, features, refined = view.refiner, view.features, view.rank_boxes(_CANDIDATE_COUNT)
        labels = labels.take(np.isin(labels.names, list(class_indexes)))
        object_boxes = clip_to_image(labels.boxes, features)
        boxes = np.vstack([refined.boxes[:_REFINED_BOX_COUNT], object_boxes])
        allowed = torch.ones(len(boxes), max(class_indexes.values()) + 2, dtype=torch.bool)
        allowed[:, [class_indexes[item] for item in labelled]] = False
        for row, overlaps in zip(allowed, box_iou(boxes, object_boxes), strict=True):
            if overlaps.max(initial=0) >= _POSITIVE_IOU:
                row[:] = torch.arange(len(row)) == class_indexes[labels.names[overlaps.argmax()]]
        context, box_tensor, vectors = (
            torch.tensor(item)[None]
            for item in (features["context"], boxes, refiner.extract_box_features(features, boxes))
        )
        extent = torch.tensor(features["pixels"].shape[1::-1])
        return cls(make_classifier_inputs(context, extent, box_tensor, vectors)[0].half(), allowed)


def train_classifier(examples: Sequence[ClassExamples], run: Run, seed: int) -> Classifier:
    """The features stay as they are, so learning classes cannot move a box."""
    inputs = torch.cat([item.inputs for item in examples])
    allowed = torch.cat([item.allowed for item in examples])
    torch.manual_seed(seed)
    classifier = Classifier(inputs.shape[1], allowed.shape[1] - 1)

    def compute_losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = torch.from_numpy(rng.integers(len(inputs), size=_BATCH_SIZE))
        dropout_mask = rng.random((_BATCH_SIZE, inputs.shape[1]), np.float32) > _DROPOUT
        logits = classifier(inputs[batch].float(), torch.from_numpy(dropout_mask) / (1 - _DROPOUT))
        log_probability = logits.log_softmax(1).masked_fill(~allowed[batch], -1e4).logsumexp(1)
        return {"class": -log_probability.mean()}

    schedule = Schedule(max(_MIN_STEPS, _EPOCHS * len(inputs) // _BATCH_SIZE), _RATE, seed)
    fit_model(
        classifier, compute_losses, schedule, run.make_subrun("classifier"), "learning classes"
    )
    return classifier
