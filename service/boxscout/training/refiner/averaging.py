"""Averages the weights of two refiners, of which one was trained from the other or like it."""

import torch

from boxscout.errors import InvalidInputError
from boxscout.training.refiner.fitting import create_network
from boxscout.training.runs import Output
from boxscout_models.networks.refiner.export import export_refiner
from boxscout_models.store import StoredModel, make_seen_images_file
from boxscout_models.store.manifest import CONTEXT


def average_refiners(
    first: StoredModel, second: StoredModel, weight: float, output: Output
) -> None:
    """Write ``weight * first + (1 - weight) * second``, with no classes or cascade.

    The tuning, and any layer that ``second`` lacks, are those of ``first``. ``output`` is locked.
    """
    output.check_overwrite("a model already" * output.has_model)
    frozen_names = [x for x in first.manifest.files if x.startswith(("trunk.", "context."))]
    reads_context = CONTEXT in first.manifest.files
    if reads_context != (CONTEXT in second.manifest.files) or any(
        first.manifest.files[name] != second.manifest.files.get(name) for name in frozen_names
    ):
        raise InvalidInputError(f"{first.name} and {second.name} differ in their trunk or DINOv2")
    if min(first.manifest.format_version, second.manifest.format_version) < 3:
        raise InvalidInputError("a model of format 1 or 2 lacks layers, and cannot be averaged")
    network, other = (create_network(model, reads_context) for model in (first, second))
    other_weights = other.state_dict()
    for name, values in network.state_dict().items():
        if name in other_weights and values.is_floating_point():
            if values.shape != other_weights[name].shape:
                raise InvalidInputError(f"{first.name} and {second.name} differ in {name}'s shape")
            values.copy_(torch.lerp(other_weights[name], values, weight))

    files = export_refiner(network) | {name: first.read(name) for name in frozen_names}
    files |= make_seen_images_file(first.seen_images | second.seen_images)
    history = [*first.manifest.training]
    history += [record for record in second.manifest.training if record not in history]
    history.append({"start_from": first.digest, "averaged_with": second.digest, "weight": weight})
    with output.stage_model() as directory:
        StoredModel.write(directory, "refiner", files, history, tuning=first.tuning)
