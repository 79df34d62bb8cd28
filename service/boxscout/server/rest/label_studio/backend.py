"""Answer Label Studio's requests with pre-annotations, or with objects like the drawn ones."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec
import numpy as np

from boxscout import __version__
from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import NO_REFINER
from boxscout.server.core.service import Call, Service
from boxscout.server.rest.label_studio.client import LabelStudioClient
from boxscout.server.rest.label_studio.config import LabelConfig, parse_label_config
from boxscout.server.rest.label_studio.regions import (
    PredictRequest,
    Region,
    RegionResult,
    SetupRequest,
    Size,
    Task,
    encode_region,
    make_region_value,
    read_regions,
)
from boxscout_core.boxes import box_iou

log = logging.getLogger(__name__)

# Label Studio gives a whole batch one timeout. If a batch gets a single result, it sends the tasks
# again one at a time, so a larger batch is answered like that.
_MAX_BATCH_SIZE = 8
_MAX_SETUP_TOKENS, _MAX_TOKEN_LENGTH = 1024, 4096
_DUPLICATE_IOU = 0.5

ScoredRegions = Iterator[tuple[Region, float]]


class Backend:
    """The handlers of ``/setup`` and ``/predict``, which run on worker threads."""

    def __init__(self, service: Service) -> None:
        self._settings, self._operations = service.settings, service.operations
        # By project, for a server without ``label_studio_token``.
        self._setup_tokens: dict[str, str] = {}

    def set_up_project(self, _: Call, request: SetupRequest) -> dict[str, Any]:
        model_version = self._get_model_version(parse_label_config(request.schema))
        if (token := request.access_token) and len(token + request.project) <= _MAX_TOKEN_LENGTH:
            if len(self._setup_tokens) >= _MAX_SETUP_TOKENS:
                self._setup_tokens.clear()
            self._setup_tokens[request.project] = token
        return {"model_version": model_version}

    def predict_tasks(self, call: Call, request: PredictRequest) -> dict[str, Any]:
        """A prediction for each task. In a batch, an invalid task gets an empty list instead."""
        config = parse_label_config(request.label_config)
        model_version = self._get_model_version(config)
        if len(request.tasks) > _MAX_BATCH_SIZE:
            return {"results": [[]]}
        token = self._settings.label_studio_token or self._setup_tokens.get(request.project)
        context = request.params.context
        drawn_results = None if context is None else context.result
        predictions: list[object] = []
        with closing(LabelStudioClient(self._settings, token, call.is_cancelled)) as client:
            for task in request.tasks:
                try:
                    prediction = self._predict_task(call, client, config, task, drawn_results)
                    predictions.append(prediction | {"model_version": model_version})
                except InvalidInputError as error:
                    if len(request.tasks) == 1:
                        raise InvalidInputError(f"task {task.id}: {error}") from error
                    log.warning("Label Studio: task %d: %s", task.id, error)
                    predictions.append([])
        return {"results": predictions}

    def _predict_task(
        self,
        call: Call,
        client: LabelStudioClient,
        config: LabelConfig,
        task: Task,
        drawn_results: list[RegionResult] | None,
    ) -> dict[str, Any]:
        examples = read_regions(drawn_results or (), config)
        if drawn_results is not None and not examples:
            return {"result": [], "score": 0.0}  # The user deleted the last example.
        location = msgspec.json.decode(task.data.get(config.data_key, b"null"))
        if not isinstance(location, str) or not location:
            raise InvalidInputError(f"data.{config.data_key} must be the URL of one image")
        image = client.fetch_image(location, task.id)
        size = self._operations.read_image_size(image)
        regions = list(
            self._find_similar_regions(call, config, image, size, task, examples)
            if examples
            else self._find_object_regions(call, config, image, size)
        )
        results = [
            x for region, score in regions for x in encode_region(region, score, size, config)
        ]
        mean_score = sum(score for _, score in regions) / max(1, len(regions))
        return {"result": results, "score": mean_score}

    def _find_object_regions(
        self, call: Call, config: LabelConfig, image: bytes, size: Size
    ) -> ScoredRegions:
        manifest = self._operations.limits.catalog.stored[self._get_refiner(config)].manifest
        has_known_classes = bool(config.match_classes(manifest.classes))
        options = {"distinct": True, "labels": has_known_classes, **config.options}
        result = self._operations.find_proposals(image, options, call.is_cancelled)
        for index, label in config.assign_labels(call.record_timings(result)).items():
            value = make_region_value(result.boxes[index].tolist(), size)
            region = Region(value, [label] if label else [], config.control_names)
            yield region, float(result.scores[index])

    def _find_similar_regions(
        self,
        call: Call,
        config: LabelConfig,
        image: bytes,
        size: Size,
        task: Task,
        examples: dict[str, Region],
    ) -> ScoredRegions:
        """Accepting suggestions deletes the drawn regions, so they are returned too, unchanged."""
        regions = list(examples.values())
        example_boxes = [region.compute_box(size) for region in regions]
        example_labels = [str(index) for index in range(len(regions))]
        options = config.options | {
            "example_boxes": example_boxes,
            "example_labels": example_labels,
        }
        result = self._operations.find_proposals(image, options, call.is_cancelled)
        call.record_timings(result)

        draft = read_regions((x for draft in task.drafts for x in draft.result or ()), config)
        existing_boxes = [*example_boxes, *(region.compute_box(size) for region in draft.values())]
        is_new = box_iou(result.boxes, np.array(existing_boxes)).max(1) < _DUPLICATE_IOU
        yield from ((region, 1.0) for region in regions)
        result = result[is_new]
        rows = zip(result.boxes.tolist(), result.scores.tolist(), result.labels or (), strict=True)
        for box, score, label in rows:
            example = regions[int(label)]
            yield Region(make_region_value(box, size), example.labels, example.control_names), score

    def _get_refiner(self, config: LabelConfig) -> str:
        name = config.options.get("refiner", self._operations.default_refiner)
        if name == NO_REFINER or name not in self._operations.refiners:
            available = ", ".join(self._operations.refiners) or "it has none"
            raise InvalidInputError(
                f"Label Studio needs one of this server's refiners ({available}), not {name!r}"
            )
        return name

    def _get_model_version(self, config: LabelConfig) -> str:
        """Label Studio predicts a task again only if this changes, so it covers the options."""
        refiner = self._get_refiner(config)
        digest = self._operations.limits.catalog.stored[refiner].digest
        inputs = msgspec.json.encode([digest, config], order="sorted")
        return f"boxscout {__version__} {refiner} {hashlib.sha256(inputs).hexdigest()[:8]}"
