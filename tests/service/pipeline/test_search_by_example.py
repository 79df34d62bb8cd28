"""Examples and embeddings, through every interface."""

import csv
import json

import cv2
import httpx
import numpy as np
import pytest

from boxscout import Client, InvalidInputError, Options, Proposer
from boxscout.datasets import LabelledBox, Sample, read_dataset, stack_boxes
from boxscout.evaluation.queries import list_queries
from boxscout_core import box_iou
from boxscout_models.store import SHIPPED, StoredModel
from boxscout_models.store.manifest import EMBEDDER, EMBEDDING_MAP
from tests.helpers import encode_image, run_cli, write_file, write_voc


def draw_shapes(seed=0):
    """Six red discs and six blue bars, and their (6, 4) boxes by class."""
    rng, boxes = np.random.default_rng(seed), {"disc": [], "bar": []}
    pixels = np.full((300, 400, 3), 225, np.uint8)
    for index, cell in zip(rng.permutation(12), np.ndindex(4, 3), strict=True):
        x, y = (np.multiply(cell, 100) + 50 + rng.integers(-8, 9, 2)).tolist()
        if index % 2:
            cv2.circle(pixels, (x, y), 26, (200, 50, 40), -1)
            boxes["disc"].append([x - 26, y - 26, x + 27, y + 27])
        else:
            cv2.rectangle(pixels, (x - 34, y - 16), (x + 34, y + 16), (30, 60, 170), -1)
            boxes["bar"].append([x - 34, y - 16, x + 35, y + 17])
    return cv2.GaussianBlur(pixels, (0, 0), 0.7), boxes


PIXELS, BOXES = draw_shapes()
EXAMPLES = {"example_boxes": [BOXES["disc"][0], BOXES["bar"][0]], "example_labels": ["disc", 7]}


def count_matches(expected_boxes, boxes):
    return int((box_iou(expected_boxes, boxes).max(1, initial=0) > 0.5).sum())


@pytest.mark.parametrize("tile", [0, 256])
@pytest.mark.parametrize("label", BOXES)
def test_the_example_and_its_class_rank_first(proposer, label, tile):
    example = np.array(BOXES[label][:1])
    result = proposer.propose(PIXELS, example_boxes=example, tile=tile, min_score=0, top_k=6)
    assert result.boxes[:1].tolist() == example.tolist()
    assert count_matches(BOXES[label], result.boxes) == 6
    assert (np.diff(result.scores) <= 0).all()


@pytest.mark.parametrize("tile", [0, 256])
def test_labels_and_embeddings_belong_to_their_boxes(proposer, tile):
    result = proposer.propose(PIXELS, **EXAMPLES, embeddings=True, tile=tile, min_score=0, top_k=12)
    is_disc = np.array([label == "disc" for label in result.labels])
    assert count_matches(BOXES["disc"], result.boxes[is_disc]) == 6
    assert count_matches(BOXES["bar"], result.boxes[~is_disc]) == 6
    assert set(result.labels) == {"disc", 7}
    np.testing.assert_allclose(np.linalg.norm(result.embeddings, axis=1), 1, atol=1e-4)
    assert ((result.embeddings @ result.embeddings[:2].T).argmax(1) == ~is_disc).all()
    assert proposer.propose(PIXELS, **result.options).to_dict() == result.to_dict()


def test_embeddings_do_not_change_the_boxes(proposer):
    result = proposer.propose(PIXELS, embeddings=True)
    assert result.boxes.tolist() == proposer.propose(PIXELS).boxes.tolist()


def test_an_embedding_from_refine_finds_its_class_in_another_image(proposer):
    embeddings = proposer.refine(PIXELS, BOXES["bar"][:1], embeddings=True).embeddings
    pixels, boxes = draw_shapes(1)
    result = proposer.propose(pixels, example_embeddings=3 * embeddings, min_score=0, top_k=6)
    assert count_matches(boxes["bar"], result.boxes) == 6


def test_an_empty_result_keeps_its_columns(proposer):
    options = {"example_embeddings": np.ones((1, 128)), "example_labels": ["a"], "min_score": 1}
    result = proposer.propose(PIXELS, embeddings=True, **options)
    assert (result.labels, result.embeddings.shape) == ([], (0, 128))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example_boxes": []}, "example_boxes"),
        ({"example_boxes": "[[1, 2"}, "JSON array"),
        ({"example_boxes": [[9, 9, 5, 20]]}, "x1 < x2"),
        ({"example_boxes": [[0, 0, 9, np.nan]]}, "example_boxes"),
        ({"example_boxes": [[0, 0, 9, 9]] * 101}, "at most 100"),
        ({"example_boxes": [[0.1, 0.1, 0.5, 0.5]]}, "example_boxes: .* normalised"),
        ({"example_boxes": [[500, 0, 600, 9]]}, "outside the image"),
        ({"example_boxes": [[0, 0, 9, 9]], "refiner": "none"}, "needs a refiner"),
        ({"example_embeddings": np.ones((1, 256))}, "128"),
        ({"example_embeddings": np.zeros((1, 128))}, "length 0"),
        ({"example_labels": ["a"]}, "1 labels for 0"),
    ],
)
def test_invalid_examples_are_refused(proposer, options, message):
    with pytest.raises(InvalidInputError, match=message):
        proposer.propose(PIXELS, **options)


def test_missing_embedding_head_error_names_the_training_command(tmp_path):
    model = StoredModel.open(SHIPPED / "fast")
    files = {x: model.read(x) for x in model.manifest.files if x not in (EMBEDDER, EMBEDDING_MAP)}
    StoredModel.write(tmp_path / "old", "refiner", files, [], model.manifest.classes, model.tuning)
    proposer = Proposer("cpu", 1, models=tmp_path / "old")
    assert "old" not in proposer.info()["embedding_refiners"]
    for options in ({"embeddings": True}, EXAMPLES):
        with pytest.raises(InvalidInputError, match="--embedding-only"):
            proposer.make_plan(Options.parse(options))


def test_rest_grpc_and_the_command_line_agree(proposer, server, tmp_path):
    image = encode_image(PIXELS)
    write_file(tmp_path / "shapes.png", image)
    expected = proposer.propose(image, embeddings=True, **EXAMPLES)
    texts = {name: json.dumps(value) for name, value in EXAMPLES.items()}
    rest = httpx.post(f"{server.url}/proposals", params=texts | {"embeddings": 1}, content=image)
    with Client(server.address) as client:
        grpc = client.propose(image, embeddings=True, **EXAMPLES)
        assert "fast" in client.info()["embedding_refiners"]
        refined = client.refine(image, BOXES["bar"], embeddings=True)
        assert len(client.propose(image, example_embeddings=refined.embeddings, min_score=0)) >= 6
    flags = [f"--{name.replace('_', '-')}={text}" for name, text in texts.items()]
    run_cli("propose", tmp_path / "shapes.png", "--embeddings", *flags, "-o", tmp_path / "a.jsonl")
    for reply in (rest.json(), grpc.to_dict(), json.loads((tmp_path / "a.jsonl").read_text())):
        assert reply["options"] == expected.options
        assert [row["label"] for row in reply["proposals"]] == expected.labels
        embeddings = [row["embedding"] for row in reply["proposals"]]
        np.testing.assert_allclose(embeddings, expected.embeddings, atol=1e-3)


@pytest.fixture
def job_arguments(tmp_path):
    objects = [(label, box) for label, boxes in BOXES.items() for box in boxes]
    write_voc(tmp_path / "examples", {"1": (PIXELS, objects)}, "train")
    write_file(tmp_path / "images/1.png", draw_shapes(1)[0])
    return "propose", tmp_path / "images", "--examples", tmp_path / "examples"


@pytest.mark.parametrize("format", ["yolo", "voc", "coco-dataset"])
def test_a_data_set_of_examples_names_the_classes(job_arguments, tmp_path, format):
    output = tmp_path / ("out.json" if format == "coco-dataset" else "out")
    run_cli(*job_arguments, "--format", format, "-o", output)
    (sample,) = read_dataset(output).samples
    for label, boxes in draw_shapes(1)[1].items():
        assert (
            count_matches(boxes, stack_boxes([x for x in sample.objects if x.label == label])) == 6
        )
    assert len(sample.objects) <= 14


def test_a_job_resumes_only_with_the_same_examples(job_arguments, tmp_path):
    arguments = *job_arguments, "-o", tmp_path / "out.csv"
    annotations = tmp_path / "examples/Annotations/1.xml"
    write_file(tmp_path / "images/2.png", b"damaged")
    run_cli(*arguments, status=1)
    write_file(tmp_path / "images/2.png", PIXELS)
    original = annotations.read_text()
    annotations.write_text(original.replace("disc", "bar", 1))
    assert "example_embeddings was sha256:" in run_cli(*arguments, status=2).stderr
    annotations.write_text(original)
    run_cli(*arguments)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len({(row["image"], row["label"]) for row in rows}) == 4


def test_the_average_precision_of_a_query(tmp_path):
    example, first, second, other = ((x, 0, x + 9, 9) for x in (0, 20, 40, 60))
    objects = [
        *(LabelledBox(box, "a") for box in (example, first, second)),
        LabelledBox(other, "b"),
    ]
    (query,) = list_queries([Sample(1, tmp_path, objects)])
    boxes = np.float32([example, first, first, other, second])
    assert query.compute_average_precision(boxes) == pytest.approx(100 * (1 + 2 / 4) / 2)
    assert query.compute_average_precision(boxes[[3, 1, 4]]) == pytest.approx(50 * (1 / 2 + 2 / 3))
    assert query.compute_average_precision(boxes[:1]) == 0
