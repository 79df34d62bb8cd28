"""Trains a refiner's cascade and classifier on its frozen features."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

from boxscout.training.refiner.cascade import CascadeExample, train_cascade
from boxscout.training.refiner.classes import ClassExamples, train_classifier
from boxscout.training.refiner.crops import CropSampler
from boxscout.training.refiner.inference import RefinerRunner
from boxscout.training.runs import Run
from boxscout_models.networks.refiner.export import export_classifier, export_rejector

# Fewer images than the minimum cannot both fit and calibrate a cascade.
_MIN_CASCADE_IMAGES, _MAX_CASCADE_IMAGES = 200, 600
_MAX_CLASS_IMAGES = 5000


@dataclass(frozen=True)
class BranchTrainer:
    """Runs the exported refiner over its training images, and learns from its outputs."""

    runner: RefinerRunner
    crops: CropSampler
    run: Run
    seed: int

    def train_cascade(self) -> dict[str, bytes]:
        """The cascade's files, for the candidates of a default request."""
        indexes, refiner = range(len(self.crops.images)), self.runner.refiner
        if len(indexes) < _MIN_CASCADE_IMAGES:
            return {}
        scenes = self.crops.sample_scenes(indexes, _MAX_CASCADE_IMAGES, self.seed, "ranking")
        examples = [
            CascadeExample.from_candidates(
                refiner, *self.runner.prepare_view(scene.pixels).generate_candidates()
            )
            for _, scene in scenes
        ]
        rejectors = train_cascade(examples, refiner.tuning.stages, self.run, self.seed)
        return dict(ChainMap(*map(export_rejector, rejectors)))

    def train_classifier(self, class_indexes: Mapping[str, int]) -> dict[str, bytes]:
        """The classifier's file, if any image has a class."""
        indexes = [index for index, image in enumerate(self.crops.images) if image.classes]
        if not indexes:
            return {}
        scenes = self.crops.sample_scenes(indexes, _MAX_CLASS_IMAGES, self.seed, "pooling")
        examples = [
            ClassExamples.from_view(
                self.runner.prepare_view(scene.pixels, method="dense"),
                scene.labels,
                class_indexes,
                image.classes,
            )
            for image, scene in scenes
        ]
        return export_classifier(train_classifier(examples, self.run, self.seed))
