"""Train both tiers at once, and distil the one with DINOv2 into the other."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from boxscout.errors import InvalidInputError
from boxscout.training.loop import Schedule
from boxscout.training.refiner.batches import EncodingBatchSampler, GeneralBatchSampler
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.fitting import create_network, fit_network, make_rate_factors
from boxscout.training.refiner.pruning import prune_trunk
from boxscout.training.refiner.recipe import Recipe
from boxscout.training.refiner.records import describe_run, list_seen_images
from boxscout.training.refiner.scale import Scale
from boxscout.training.runs import Output, Run
from boxscout_models.networks.refiner.export import (
    export_context,
    export_refiner,
    load_context_encoder,
)
from boxscout_models.networks.refiner.objective import JointNetwork
from boxscout_models.networks.tracing import export_trunk
from boxscout_models.networks.unfreezing import unfreeze_folded_layers
from boxscout_models.store import StoredModel
from boxscout_models.store.manifest import CONTEXT

# Factors on the learning rate. Those of weights are relative to their size; see `unfreezing`.
_TRUNK_WEIGHT_FACTOR, _TRUNK_BIAS_FACTOR = 2.0, 0.6
_ENCODER_WEIGHT_FACTOR, _ENCODER_BIAS_FACTOR = 0.7, 0.02
_SMALL_HEADS, _SMALL_HEAD_FACTOR = ("embed", "prototypes", "pyramid.edge_head"), 2.0
_ENCODER_DECAY, _ENCODER_DEPTH = 0.85, 12  # Each earlier block learns more slowly.


def train_jointly(
    data: TrainingData,
    teacher: StoredModel,
    student: StoredModel,
    recipe: Recipe,
    schedule: Schedule,
    output: Output,
    model_outputs: Mapping[str, Output],
    device: torch.device,
    terms: Sequence[str] = (),
    is_frozen: bool = False,
) -> None:
    """Write both models, with no classes or cascade, to ``model_outputs``.

    Its keys are ``teacher`` and ``student``. ``output`` gets the checkpoint. All three are locked.
    With ``is_frozen``, the trunk and DINOv2 keep their weights.
    """
    if CONTEXT not in teacher.manifest.files or CONTEXT in student.manifest.files:
        raise InvalidInputError("--teacher must have DINOv2, like accurate, and --student must not")
    if teacher.manifest.files["trunk.onnx"] != student.manifest.files["trunk.onnx"]:
        raise InvalidInputError("--teacher and --student must have the same trunk")
    scale = Scale(student.tuning.max_side, None)
    record = describe_run(data, student, recipe, schedule, scale, terms, reads_context=True)
    sampler = GeneralBatchSampler(data, scale, recipe, schedule.seed)
    if Run(output.directory / "training", {}, output).read_previous_record() is None:
        for model_output in model_outputs.values():
            model_output.check_overwrite("a model already" * model_output.has_model)
    record |= {"teacher": teacher.digest} | ({"frozen": True} if is_frozen else {})
    run = Run.start(output, record)

    torch.manual_seed(schedule.seed)
    network = JointNetwork(
        create_network(teacher, True), load_context_encoder(teacher), create_network(student, False)
    )
    for refiner in (network.teacher, network.student):
        refiner.add_edge_head()
        refiner.add_embedding_head()
        refiner.add_prototypes(len(sampler.classes))
        refiner.pyramid.requires_grad_()
    trunk = network.student.trunk
    if recipe.prune:
        prune_trunk(network.student, recipe.prune, sampler, schedule, run, device)
    get_factor = partial(_get_rate_factor, make_rate_factors(len(data.images)))
    with ExitStack() as stack:
        if is_frozen:
            directory = Path(stack.enter_context(TemporaryDirectory()), "backbones")
            files = export_context(network.encoder) | {"trunk.onnx": export_trunk(trunk)}
            StoredModel.write(directory, "refiner", files, [])
            sampler = EncodingBatchSampler(data, scale, recipe, schedule.seed, directory)
        else:
            stack.enter_context(unfreeze_folded_layers(trunk))
            stack.enter_context(unfreeze_folded_layers(network.encoder))
        fit_network(network, network.compute_losses, sampler, schedule, run, device, get_factor)

    for name, start in (("teacher", teacher), ("student", student)):
        files = export_refiner(getattr(network, name)) | list_seen_images(data, teacher, student)
        files |= export_context(network.encoder) if start is teacher else {}
        history = [*start.manifest.training, run.record | {"start_from": start.digest}]
        with model_outputs[name].stage_model() as directory:
            StoredModel.write(directory, "refiner", files, history, tuning=start.tuning)


def _get_rate_factor(get_refiner_factor: Callable[[str], float], name: str) -> float:
    part, _, parameter = name.partition(".")
    is_bias = parameter.endswith("bias")
    if part == "encoder":
        block = re.match(r"blocks\.(\d+)", parameter)
        decay = _ENCODER_DECAY ** (_ENCODER_DEPTH - 1 - (int(block[1]) if block else -1))
        return decay * (_ENCODER_BIAS_FACTOR if is_bias else _ENCODER_WEIGHT_FACTOR)
    if parameter.startswith("trunk"):
        return _TRUNK_BIAS_FACTOR if is_bias else _TRUNK_WEIGHT_FACTOR
    if part == "adapter" or parameter.startswith(_SMALL_HEADS):
        return _SMALL_HEAD_FACTOR
    return get_refiner_factor(parameter)
