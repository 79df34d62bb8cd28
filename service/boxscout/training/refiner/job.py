"""Train a refiner: its network, then its cascade and classes, and then its threshold."""

import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from boxscout.errors import InvalidInputError
from boxscout.training.loop import Schedule
from boxscout.training.refiner.batches import BatchSampler, GeneralBatchSampler, check_fractions
from boxscout.training.refiner.branches import BranchTrainer
from boxscout.training.refiner.classes import index_classes
from boxscout.training.refiner.context_cache import ContextCache
from boxscout.training.refiner.crops import CropSampler
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.finishing import write_refiner
from boxscout.training.refiner.fitting import (
    add_embedding_head,
    create_network,
    fit_network,
    make_rate_factors,
    restore_network,
)
from boxscout.training.refiner.inference import RefinerRunner
from boxscout.training.refiner.migrations import (
    CHECKPOINT_FORMAT,
    list_history,
    open_context_source,
    start_run,
)
from boxscout.training.refiner.pruning import prune_network
from boxscout.training.refiner.recipe import Recipe
from boxscout.training.refiner.records import describe_run, list_seen_images
from boxscout.training.refiner.scale import DEFAULT_SIDE, Scale, choose_scale
from boxscout.training.runs import CHECKPOINT, Output, Run
from boxscout_models.networks.refiner.context import ContextEncoder
from boxscout_models.networks.refiner.export import (
    export_context,
    export_refiner,
    read_network_files,
)
from boxscout_models.networks.refiner.objective import compute_losses
from boxscout_models.runtime.sessions import get_int8_file_name, get_weights_file_name
from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.manifest import CONTEXT, EMBEDDER, EMBEDDING_MAP
from boxscout_models.store.migrations import get_tuning_before_format_3
from boxscout_models.store.tuning import Tuning

log = logging.getLogger(__name__)

_CONTEXT_FILES = (CONTEXT, get_int8_file_name(CONTEXT), get_weights_file_name(CONTEXT))


def open_refiner(name: str) -> StoredModel:
    """A shipped refiner, or the one in a directory."""
    model = StoredModel.open(SHIPPED / name if name in ("fast", "accurate") else Path(name))
    if model.manifest.kind != "refiner":
        raise InvalidInputError(f"{name} has kind {model.manifest.kind!r}; expected 'refiner'")
    return model


def train_refiner(
    data: TrainingData,
    start: StoredModel | None,
    recipe: Recipe,
    schedule: Schedule,
    output: Output,
    device: torch.device,
    terms: Sequence[str] = (),
) -> StoredModel:
    """Without ``start``, begin from the backbone's ImageNet weights. ``output`` is locked."""
    reads_context = _has_context(start) or recipe.add_context
    keeps_boxes = recipe.embedding_only or not schedule.steps
    if keeps_boxes and (
        not start or recipe.prune or recipe.add_heads or reads_context != _has_context(start)
    ):
        raise InvalidInputError(
            "with --steps 0 or --embedding-only, the network of --start-from must stay as it is"
        )
    if recipe.embedding_only and not schedule.steps:
        raise InvalidInputError("--embedding-only needs --steps above 0")
    check_fractions(data, dict(recipe.fractions))
    scale = _resolve_scale(data, recipe, start if keeps_boxes else None)
    log.info("%d images to train on, %s", len(data.images), scale)
    record = describe_run(data, start, recipe, schedule, scale, terms, reads_context)
    run = start_run(output, record, start)

    with tempfile.TemporaryDirectory() as directory:
        draft_directory, files, cache = Path(directory, "draft"), dict[str, bytes](), None
        write_draft = partial(StoredModel.write, draft_directory, "refiner")
        if reads_context:
            write_draft(files := _read_context_files(start, run), [])
            cache = ContextCache(draft_directory, run.directory / "context")
        if schedule.steps:
            sampler_type = GeneralBatchSampler if recipe.general else BatchSampler
            sampler = sampler_type(data, scale, recipe, schedule.seed, cache)
            files |= _train_network(start, reads_context, sampler, recipe, schedule, run, device)
        elif start:
            files |= read_network_files(start)

        history, seen_images = list_history(start, run), list_seen_images(data, start)
        if start and recipe.embedding_only:
            head = {name: files[name] for name in (EMBEDDING_MAP, EMBEDDER)}
            files = {name: start.read(name) for name in start.manifest.files} | head | seen_images
            draft = write_draft(files, history, start.manifest.classes, start.tuning)
            return write_refiner(draft, None, data, output, keeps_threshold=True)

        tuning = _select_tuning(start, reads_context, schedule.steps, run)
        runner = RefinerRunner(write_draft(files, [], [], tuning))
        if cache and schedule.steps:
            trunk, _, pyramid = runner.refiner.graphs
            runner.refiner.graphs = [trunk, cache.load_graph(), pyramid]
        trainer = BranchTrainer(runner, CropSampler(data.images, scale), run, schedule.seed)
        classes, class_indexes = index_classes(data.training)
        cascade, classifier = trainer.train_cascade(), trainer.train_classifier(class_indexes)
        changes = {"max_side": scale.side, "tile": scale.tile}
        tuning = tuning.model_copy(update=changes | {"cascade": tuning.cascade and bool(cascade)})
        files |= cascade | classifier | seen_images
        draft = write_draft(files, history, classes if classifier else [], tuning)
        return write_refiner(draft, start, data, output)


def _has_context(model: StoredModel | None) -> bool:
    return model is not None and CONTEXT in model.manifest.files


def _read_context_files(start: StoredModel | None, run: Run) -> dict[str, bytes]:
    """DINOv2 from a migrated run's own files, or from ``start``, or else as it is published."""
    source = open_context_source(run) if CHECKPOINT_FORMAT in run.record else start
    if source and _has_context(source):
        return {name: source.read(name) for name in _CONTEXT_FILES}
    return export_context(ContextEncoder())


def _train_network(
    start: StoredModel | None,
    reads_context: bool,
    sampler: BatchSampler,
    recipe: Recipe,
    schedule: Schedule,
    run: Run,
    device: torch.device,
) -> dict[str, bytes]:
    torch.manual_seed(schedule.seed)
    if (run.directory / CHECKPOINT).exists():
        network = restore_network(run, reads_context)
    else:
        network = create_network(start, reads_context)
        if recipe.prune:
            prune_network(network, network.pyramid, recipe.prune, sampler)
    if recipe.add_heads:
        network.add_edge_head()
    if recipe.add_heads or recipe.embedding_only:
        add_embedding_head(network)
    if recipe.embedding_only:
        network.freeze_all_but_embedding()
    network.add_prototypes(len(sampler.classes))
    get_factor = make_rate_factors(len(sampler.crops.images))
    fit_network(
        network, partial(compute_losses, network), sampler, schedule, run, device, get_factor
    )
    files = export_refiner(network)
    if start and CHECKPOINT_FORMAT not in run.record:
        # Models share a trunk by its hash, which a new export could change.
        files["trunk.onnx"] = start.read("trunk.onnx")
    return files


def _resolve_scale(data: TrainingData, recipe: Recipe, kept_model: StoredModel | None) -> Scale:
    if recipe.side or recipe.tile:
        return Scale(recipe.side or DEFAULT_SIDE, recipe.tile)
    if kept_model:
        return Scale(kept_model.tuning.max_side, kept_model.tuning.tile)
    return choose_scale(data.images)


def _select_tuning(
    start: StoredModel | None, reads_context: bool, step_count: int, run: Run
) -> Tuning:
    """That of the starting model where it fits the new network, or else of the shipped one."""
    if run.record.get(CHECKPOINT_FORMAT) == 2:
        # The layers that its checkpoint lacks may get too few steps to be relied on.
        return Tuning.model_validate(get_tuning_before_format_3(reads_context))
    if start and not step_count:
        return start.tuning
    # The tuning of formats 1 and 2 has one kind of objectness, and no crowd handling.
    if start and start.tuning.any_object_share and _has_context(start) == reads_context:
        return start.tuning
    return open_refiner("accurate" if reads_context else "fast").tuning
