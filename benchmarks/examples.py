"""Search by example: its AP and time within an image, and `propose --examples` across images.

    python -m benchmarks.examples FIELDS [--refiner NAME] [--model DIRECTORY]
    python -m benchmarks.examples FIELDS --examples EXAMPLE_FIELDS [--fine-tuned DIRECTORY ...]

FIELDS and EXAMPLE_FIELDS hold FIELD/instances.json. A --fine-tuned directory holds a model for
each field, under the field's name.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import print_table, time_call
from boxscout import Options, Proposer
from boxscout.datasets import Dataset, read_dataset
from boxscout.evaluation.detection import score_detections
from boxscout.evaluation.matching import match_boxes
from boxscout.evaluation.queries import Query, list_queries
from boxscout.jobs.examples import compute_example_options

MIN_QUERY_COUNT, EXAMPLE_IMAGE_COUNT, TOP_K = 8, 3, 100


def read_fields(directory: Path) -> dict[str, Dataset]:
    return {x.parent.name: read_dataset(x) for x in sorted(directory.glob("*/instances.json"))}


def measure_query(proposer: Proposer, refiner: str, query: Query) -> list[float]:
    """The AP without and with the example, and the milliseconds of each, without tiles."""
    image, options = query.sample.path.read_bytes(), {"refiner": refiner, "tile": 0}
    plain, plain_time = time_call(proposer.propose, image, **options)
    plain_ap = query.compute_average_precision(plain.boxes)
    if refiner not in proposer.catalog.embedding_refiners:
        return [plain_ap, np.nan, 1000 * plain_time, np.nan]
    options["example_boxes"] = query.example
    # The threshold only cuts the finished list, so it does not change the time.
    result, time = time_call(proposer.propose, image, min_score=0, top_k=TOP_K, **options)
    return [plain_ap, query.compute_average_precision(result.boxes), 1000 * plain_time, 1000 * time]


def report_queries(proposer: Proposer, refiner: str, fields: dict[str, Dataset]) -> None:
    rows = {}
    for name, dataset in fields.items():
        if len(queries := list_queries(dataset.samples)) >= MIN_QUERY_COUNT:
            measure_query(proposer, refiner, queries[0])  # Warms up.
            rows[name] = np.mean([measure_query(proposer, refiner, x) for x in queries], 0)
    rows["Mean"] = np.mean(list(rows.values()), 0)
    print_table(
        ["Field", "AP50, no example", "AP50, one example", "ms", "ms, one example", "Time ratio"],
        ([name, *row.tolist(), f"{row[3] / row[2]:.2f}"] for name, row in rows.items()),
    )


def measure_detection(proposer: Proposer, dataset: Dataset, **options: Any) -> list[float]:
    """mAP50, and without classes: AP50, F1 at the default threshold, and the best F1."""
    threshold = proposer.resolve_options(Options.parse(options)).min_score
    results = proposer.propose_many([x.path for x in dataset.samples], min_score=0, **options)
    pairs = list(zip(dataset.samples, results, strict=True))
    scores = score_detections(pairs)
    kept = [(sample, result[result.scores >= threshold]) for sample, result in pairs]
    matches = [match_boxes(sample.objects, x.boxes, x.scores) for sample, x in kept]
    tp, fp, count = np.sum([(x.tp[0].sum(), x.fp[0].sum(), x.object_count) for x in matches], 0)
    f1 = float(200 * tp / (tp + fp + count))
    return [scores.mean_over_classes.get("AP50", np.nan), scores.ap50, f1, scores.f1]


def report_datasets(
    proposer: Proposer, refiner: str, fields: dict[str, Dataset], arguments: argparse.Namespace
) -> None:
    rows = []
    for name, dataset in read_fields(arguments.examples).items():
        examples = replace(dataset, samples=dataset.samples[:EXAMPLE_IMAGE_COUNT])
        example_options = compute_example_options(proposer, examples, Options(refiner=refiner))
        runs = {
            "No examples": (proposer, {"refiner": refiner, "distinct": True}),
            "--examples": (proposer, {"refiner": refiner, **example_options}),
        }
        for directory in arguments.fine_tuned:
            fine_tuned = Proposer("cpu", arguments.threads, models=directory / name)
            runs[directory.name] = fine_tuned, {"distinct": True, "labels": True}
        for method, (runner, options) in runs.items():
            rows.append([name, method, *measure_detection(runner, fields[name], **options)])
    print_table(["Field", "Method", "mAP50", "AP50", "F1", "Best F1"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--refiner")
    parser.add_argument("--model", type=Path, action="append", default=[])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--examples", type=Path)
    parser.add_argument("--fine-tuned", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    proposer = Proposer("cpu", arguments.threads, models=arguments.model)
    refiner, fields = arguments.refiner or proposer.default_refiner, read_fields(arguments.fields)
    if arguments.examples:
        report_datasets(proposer, refiner, fields, arguments)
    else:
        report_queries(proposer, refiner, fields)


if __name__ == "__main__":
    main()
