from types import SimpleNamespace

import numpy as np
import pytest

from boxscout import InvalidInputError, Proposer
from boxscout.datasets import compute_fingerprint, read_dataset
from boxscout_models.errors import DeviceError, ModelError
from boxscout_models.refiner.dense import DenseCandidates
from boxscout_models.store import SHIPPED, StoredModel
from tests.drawings import draw_disc
from tests.releases import extract_released_model
from tests.service.training.commands import run_train

torch = pytest.importorskip("torch")

from boxscout.training.refiner import job, pruning
from boxscout.training.refiner.batches import EncodingBatchSampler, GeneralBatchSampler
from boxscout.training.refiner.cascade import CascadeExample, train_cascade
from boxscout.training.refiner.classes import index_classes
from boxscout.training.runs import Output, Run
from boxscout_models.networks.refiner.export import export_rejector, load_context_encoder


def propose_boxes(directory, **options):
    return Proposer("cpu", 1, models=[directory]).propose(
        draw_disc(99)[0], refiner=directory.name, **options
    )


def read_card(directory):
    return " ".join((directory / "MODEL_CARD.md").read_text().split())


@pytest.mark.parametrize("start", ["fast", "accurate"])
def test_a_fine_tuned_model_detects_the_object_with_default_options(tmp_path, discs, start):
    directory = tmp_path / "my model"
    recipe = ("--steps=3", "--side=256", f"--start-from={start}", "--terms=CC0 `|` <b>")
    completed = run_train("refiner", discs, "-o", directory, *recipe)
    assert f"--model '{directory}' --distinct --labels" in completed.stdout
    result = propose_boxes(directory, labels=True, distinct=True)
    np.testing.assert_allclose(result.boxes, [draw_disc(99)[2]], atol=4)
    assert (result.labels, result.options["max_side"]) == (["disc"], 256)
    assert propose_boxes(directory, labels=True).confidences[-1] < 0.5 < result.confidences[0]

    model, shipped = StoredModel.open(directory), StoredModel.open(SHIPPED / start)
    assert model.manifest.files["heads.onnx"] != shipped.manifest.files["heads.onnx"]
    assert model.manifest.files.get("context.weights") == shipped.manifest.files.get(
        "context.weights"
    )
    trained_on = {compute_fingerprint(discs / f"JPEGImages/00{item}.jpg") for item in "01235678"}
    assert model.seen_images == shipped.seen_images | trained_on
    for row in ("before", "after"):
        assert f"| `{row}` | `discs` | 0 | 2 | 2 | 100.0 |" in read_card(directory)
    assert "`CC0 '\\|' <b>`" in read_card(directory)


def test_a_renamed_class_is_detected(tmp_path, discs):
    command = ("refiner", discs, "-o", tmp_path / "mine", "--steps=0")
    run_train(*command)
    for item in (discs / "Annotations").iterdir():
        item.write_text(item.read_text().replace("disc", "dish"))
    with pytest.raises(ModelError, match=r"other images or labels.*--overwrite"):
        run_train(*command)
    assert propose_boxes(tmp_path / "mine", labels=True).labels[0] == "disc"
    run_train(*command, "--overwrite")
    assert propose_boxes(tmp_path / "mine", labels=True).labels[0] == "dish"


def test_a_format_1_model_gains_classes_and_keeps_its_boxes_or_is_fine_tuned(tmp_path, discs):
    old = extract_released_model("0.1.0", "fast", tmp_path / "old")
    run_train("refiner", discs, "-o", tmp_path / "named", "--steps=0", "--start-from", old)
    named = propose_boxes(tmp_path / "named", labels=True)
    assert np.array_equal(named.boxes, propose_boxes(old).boxes)
    assert named.labels[0] == "disc"
    recipe = ("--steps=3", "--side=256", "--no-candidates", "--start-from", old)
    run_train("refiner", discs, "-o", tmp_path / "new", *recipe)
    np.testing.assert_allclose(propose_boxes(tmp_path / "new").boxes[0], draw_disc(99)[2], atol=6)
    assert StoredModel.open(tmp_path / "new").tuning.crowd_objectness < 1


def test_context_is_added_and_a_withheld_class_is_not_learnt(tmp_path, discs, monkeypatch):
    accurate = StoredModel.open(SHIPPED / "accurate")
    files = {x: accurate.read(x) for x in accurate.manifest.files if x.startswith("context")}
    monkeypatch.setattr(job, "ContextEncoder", lambda: None)  # which would download DINOv2
    monkeypatch.setattr(job, "export_context", lambda encoder: files)
    labels = discs / "Annotations/000.xml"
    labels.write_text(labels.read_text().replace("disc", "secret"))
    recipe = ("--add-context", "--withhold=secret", "--composed=0.5", "--steps=1", "--side=128")
    recipe += ("--batch-size=2", "--prune=0.3", "--fraction=discs=0.5")
    run_train("refiner", discs, "-o", tmp_path / "mine", *recipe)
    model = StoredModel.open(tmp_path / "mine")
    assert model.manifest.classes == ["disc"]
    assert model.tuning.cells == accurate.tuning.cells
    assert "weights.neck." in model.read("pyramid.onnx").decode("latin-1")
    assert len(propose_boxes(model.directory, top_k=5)) == 5


def test_cuda_is_rejected_if_unavailable(tmp_path, discs, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="--device cpu"):
        run_train("refiner", discs, "-o", tmp_path / "mine", "--device=cuda")


def test_the_search_corrects_a_bad_value_and_keeps_a_fixed_value(tmp_path, discs):
    fast = StoredModel.open(SHIPPED / "fast")
    bad = fast.copy(tmp_path / "bad", fast.tuning.model_copy(update={"prior_share": 1}))
    command = ("tune", bad.directory, discs, "-o", tmp_path / "tuned", "--composed", "--images=6")
    with pytest.raises(InvalidInputError, match="softnes"):
        run_train(*command, "--set", "softnes=3")
    run_train(
        *command, "--set", "softness=3", "--set", "cells=[40, 200]", "--set=distinct_score=0.123"
    )
    tuned = StoredModel.open(tmp_path / "tuned")
    assert (tuned.tuning.softness, tuned.tuning.cells) == (3, (40, 200))
    assert tuned.tuning.distinct_score == 0.123
    assert tuned.tuning.prior_share <= 0.05
    assert tuned.manifest.files == fast.manifest.files


def test_an_exported_cascade_passes_its_fraction_of_new_images(proposer, tmp_path):
    refiner, examples = proposer.catalog.get_refiner("fast"), []
    for seed in range(14):
        pixels, rng = draw_disc(seed)[0], np.random.default_rng(seed)
        corners = rng.uniform(0, 100, (1000, 2))
        boxes = np.hstack([corners, corners + 4 * 7 ** rng.random((1000, 2))], dtype=np.float32)
        features = proposer.runtime.extract_features(refiner.graphs, pixels)
        dense = DenseCandidates(features, refiner.tuning, 50)
        examples.append(CascadeExample.from_candidates(refiner, dense.combine_with(boxes), dense))
    stages = [
        item.model_copy(update={"passing_share": fraction})
        for item, fraction in zip(refiner.tuning.stages, (0.6, 0.275), strict=True)
    ]
    with Output(tmp_path) as output:
        rejectors = train_cascade(examples[:12], stages, Run.start(output, {}), 0)
    with torch.no_grad():
        for example in examples[12:]:
            remaining = example.apply_rejector(rejectors[0]).apply_rejector(rejectors[1])
            assert len(remaining.boxes) / len(example.boxes) == pytest.approx(0.275, abs=0.08)
            assert remaining.scores[:10].mean() > 1.2 * example.scores.mean()
        margins = example.compute_margins(rejectors[1])
    model = StoredModel.write(tmp_path / "stage", "refiner", export_rejector(rejectors[1]), [])
    graph = proposer.runtime.load_graph(model, stages[1].file)
    outputs = features.run_box_graph(graph, example.boxes, evidence=example.evidence)
    np.testing.assert_allclose(outputs["margin"], margins, atol=0.02)


def test_class_spellings_merge_across_data_sets_but_not_within_one():
    names = ["sofa", "tvmonitor", "A", "a"], ["couch"]
    classes, class_indexes = index_classes([SimpleNamespace(class_names=x) for x in names])
    assert classes == ["couch", "tvmonitor", "A", "a"]
    assert {label: classes[index] for label, index in class_indexes.items()} == {
        "sofa": "couch",
        "couch": "couch",
        "tvmonitor": "tvmonitor",
        "A": "A",
        "a": "a",
    }


def test_joint_training_writes_two_refiners_with_one_trunk(tmp_path, discs, monkeypatch):
    monkeypatch.setattr(GeneralBatchSampler, "_VIEW_SIDE", 128)
    fast = StoredModel.open(SHIPPED / "fast")
    fast.copy(tmp_path / "joint/student", fast.tuning)
    command = ("joint", discs, "-o", tmp_path / "joint", "--steps=1", "--batch-size=2")
    with pytest.raises(ModelError, match="student holds a model already"):
        run_train(*command)
    run_train(*command, "--overwrite", "--learning-rate=0.0002")
    teacher, student = (StoredModel.open(tmp_path / "joint" / x) for x in ("teacher", "student"))
    trunks = [model.manifest.files["trunk.onnx"] for model in (teacher, student, fast)]
    assert trunks[0] == trunks[1] != trunks[2]
    for model, start in ((teacher, "accurate"), (student, "fast")):
        assert "embedder.onnx" in model.manifest.files
        expected = Proposer("cpu", 1).propose(draw_disc(99)[0], refiner=start, method="dense")
        np.testing.assert_allclose(
            propose_boxes(model.directory, method="dense").boxes[0], expected.boxes[0], atol=8
        )


def test_frozen_joint_training_updates_only_the_layers_above_the_pruned_trunk(
    tmp_path, discs, monkeypatch
):
    monkeypatch.setattr(EncodingBatchSampler, "_VIEW_SIDE", 128)
    monkeypatch.setattr(pruning, "_PRUNING_VIEW_COUNT", 2)
    flags = "--steps=1", "--batch-size=2", "--frozen", "--prune=0.3"
    run_train("joint", discs, "-o", tmp_path, *flags)
    teacher, accurate = map(StoredModel.open, (tmp_path / "teacher", SHIPPED / "accurate"))
    assert len(teacher.read("trunk.onnx")) < 0.85 * len(accurate.read("trunk.onnx"))
    assert teacher.read("heads.onnx") != accurate.read("heads.onnx")
    torch.testing.assert_close(
        *(load_context_encoder(model).state_dict() for model in (teacher, accurate)),
        atol=1e-3,
        rtol=0.02,
    )


def test_a_refiner_as_teacher_writes_its_distinct_boxes_with_cubed_scores(tmp_path, discs):
    image = discs / "JPEGImages/000.jpg"
    run_train("label", image, "-o", tmp_path / "labels.json", "--teacher=fast", "--no-sam")
    dataset = read_dataset(tmp_path / "labels.json")
    expected = Proposer("cpu").propose(image, method="dense", distinct=True, min_score=0.38)
    objects = dataset.samples[0].objects
    assert list(dataset.model_labelled_by) == ["fast"]
    assert {x.label for x in objects} == {"unnamed"}
    np.testing.assert_allclose([x.box for x in objects], expected.boxes, atol=0.02)
    np.testing.assert_allclose([x.score for x in objects], expected.scores**3, atol=1e-3)


def test_embedding_only_adds_the_head_and_keeps_every_box_and_class(tmp_path, discs):
    old = extract_released_model("0.3.0", "fast", tmp_path / "old")
    recipe = ("--steps=2", "--batch-size=2", "--no-candidates", "--embedding-only")
    run_train("refiner", discs, "-o", tmp_path / "new", "--start-from", old, *recipe)
    before = propose_boxes(old, labels=True, distinct=True)
    after = propose_boxes(tmp_path / "new", labels=True, distinct=True, embeddings=True)
    assert (after.boxes.tolist(), after.labels) == (before.boxes.tolist(), before.labels)
    np.testing.assert_allclose(np.linalg.norm(after.embeddings, axis=1), [1], atol=1e-4)


def test_a_general_run_adds_both_heads(tmp_path, discs, monkeypatch):
    monkeypatch.setattr(GeneralBatchSampler, "_VIEW_SIDE", 128)
    old = extract_released_model("0.3.0", "fast", tmp_path / "old")
    recipe = ("--steps=2", "--batch-size=2", "--general", "--add-heads")
    run_train("refiner", discs, "-o", tmp_path / "new", "--start-from", old, *recipe)
    model = StoredModel.open(tmp_path / "new")
    assert b"edge_strength" in model.read("pyramid.onnx")
    assert model.read("trunk.onnx") == (old / "trunk.onnx").read_bytes()
    assert propose_boxes(model.directory, embeddings=True, top_k=3).embeddings.shape == (3, 128)
