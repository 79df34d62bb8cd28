import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import (
    copy_refiner,
    encode_with_orientation,
    run_cli,
    write_coco,
    write_file,
    write_voc,
)


@pytest.fixture
def images(photo):
    objects = [
        ("cup", (37, 8, 240, 195)),
        ("cup", (45, 12, 230, 185)),
        ("$poon", (160, 33, 212, 163)),
    ]
    return {11: (photo, objects), 5: (photo[:, :250], objects[:1]), 8: (photo[:50], [])}


def run_evaluate_json(*arguments):
    return json.loads(run_cli("evaluate", *arguments, "--json").stdout)


def test_ar_agrees_with_pycocotools_on_the_export(images, tmp_path):
    dataset, export = write_coco(tmp_path, images), tmp_path / "proposals.json"
    run_cli("propose", dataset, "--format=coco", "-o", export)
    truth = COCO(dataset)
    reference = COCOeval(truth, truth.loadRes(str(export)), "bbox")
    reference.params.useCats = 0
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    from_file, direct = run_evaluate_json(dataset, "--proposals", export, "--compare", "top_k=100")
    assert from_file["at"] == direct["at"]
    assert reference.stats[8] > 0.2
    assert [direct["AP"], direct["AP50"]] == pytest.approx(100 * reference.stats[:2])
    for count, expected in (("10", reference.stats[7]), ("100", reference.stats[8])):
        assert direct["at"][count]["AR one-to-one"] == pytest.approx(100 * expected)


def test_another_tools_jsonl_is_ranked_by_score(images, tmp_path):
    voc = write_voc(tmp_path, {f"{key:06}": value for key, value in images.items()})
    proposals = [{"box": [0, 0, 5, 5], "score": 0.1}] * 10 + [
        {"box": [37, 8, 240, 195], "score": 2}
    ]
    line = json.dumps({"image": "C:\\data\\000005.jpg", "proposals": proposals})
    (tmp_path / "theirs.jsonl").write_text(line + "\r\n\r\n", "utf-8-sig")
    (result,) = run_evaluate_json(voc, "--proposals", tmp_path / "theirs.jsonl")
    assert result["at"]["10"]["AR"] == 25
    assert result["AR@100 by class"] == {"$poon": 0, "cup": pytest.approx(100 / 3)}


def test_several_methods_get_tables_and_curves(images, tmp_path):
    voc = write_voc(tmp_path, {str(key): value for key, value in images.items()})
    process = run_cli(
        "evaluate", voc, "--compare", "refiner=none,edges=forest", "--plot", tmp_path / "a.png"
    )
    assert "default: 3 images, 4 objects" in process.stdout
    assert "refiner=none,edges=forest: 3 images" in process.stdout
    with Image.open(tmp_path / "a.png") as plot:
        colours = {colour[:3] for _, colour in plot.getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # one for each method


def test_an_unreadable_image_stops_the_evaluation(images, tmp_path):
    dataset = write_coco(tmp_path, images)
    (tmp_path / "images/p5.jpg").unlink()
    assert "p5.jpg" in run_cli("evaluate", dataset, status=2).stderr


def test_training_images_are_excluded(images, tmp_path):
    dataset, export = write_coco(tmp_path, images), tmp_path / "proposals.jsonl"
    renamed = write_file(tmp_path / "other/name.jpg", (tmp_path / "images/p11.jpg").read_bytes())
    model = f"--model={copy_refiner(tmp_path / 'mine', [renamed])}"
    run_cli("propose", dataset, model, "-o", export)
    for flags in ([], ["--proposals", export], ["--compare", "refiner=mine"]):
        for report in run_evaluate_json(dataset, model, "--top-k=10", *flags):
            assert (report["images"], report["objects"], report["images_left_out"]) == (2, 1, 1)
    assert "left out 1 of 3" in run_cli("evaluate", dataset, model, "--top-k=10").stdout
    assert run_evaluate_json(dataset, model, "--include-seen", "--top-k=10")[0]["images"] == 3
    copy_refiner(tmp_path / "mine", (tmp_path / "images").iterdir())
    assert "trained on all" in run_cli("evaluate", dataset, model, status=2).stderr


def test_the_split_is_reported_and_selectable(images, tmp_path):
    voc = write_voc(tmp_path, {str(key): value for key, value in images.items()}, "trainval")
    write_file(voc / "ImageSets/Main/few.txt", "5")
    assert "the trainval split" in run_cli("evaluate", voc, "--top-k=1").stdout
    assert run_evaluate_json(voc, "--split=few", "--top-k=1")[0]["images"] == 1
    assert "no val split" in run_cli("evaluate", voc, "--split=val", status=2).stderr


def test_per_class_metrics_if_the_model_shares_a_class(images, tmp_path):
    voc = write_voc(tmp_path, {str(key): value for key, value in images.items()})
    with_labels, without_labels = run_evaluate_json(voc, "--top-k=10", "--compare", "labels=false")
    assert list(with_labels["by class"]) == ["$poon", "cup"]
    assert with_labels["mAP"] == pytest.approx(with_labels["by class"]["cup"]["AP"] / 2)
    assert (without_labels["by class"], without_labels["AP"]) == ({}, with_labels["AP"])


@pytest.mark.parametrize("format", ["coco-dataset", "yolo", "voc"])
@pytest.mark.parametrize("exif", ["--exif", "--no-exif"])
def test_a_model_has_full_recall_on_its_own_export(photo, tmp_path, format, exif):
    for orientation in (3, 6):
        write_file(tmp_path / f"in/{orientation}.jpg", encode_with_orientation(photo, orientation))
    output, flags = tmp_path / "labels.json", (exif, "--top-k=3")
    run_cli("propose", tmp_path / "in", f"--format={format}", "-o", output, *flags)
    run_cli("propose", tmp_path / "in", "--format=coco", "-o", tmp_path / "boxes.json", *flags)
    process = run_cli("evaluate", output, "--json", *flags)
    assert "model-labelled by boxscout fast" in process.stderr
    for (result,) in (
        json.loads(process.stdout),
        run_evaluate_json(output, "--proposals", tmp_path / "boxes.json"),
    ):
        assert (result["F1"], result["at"]["10"]["R70"]) == (100, 100)


def test_options_reach_the_pipeline(photo, tmp_path):
    dataset = write_coco(tmp_path, {1: (np.tile(photo, (1, 2, 1)), [("cup", (37, 8, 240, 195))])})
    flags = ("--tile=256", "--distinct", "--min-score=0.01", "--max-size=250")
    line = json.loads(run_cli("propose", dataset, *flags).stdout)
    assert [line["options"][name] for name in ("tile", "distinct", "max_size")] == [256, True, 250]
    assert run_evaluate_json(dataset, *flags)[0]["boxes_per_image"] == len(line["proposals"]) > 0


def test_control_characters_in_class_names_are_escaped(photo, tmp_path):
    write_file(tmp_path / "a.png", photo)
    write_file(tmp_path / "a.txt", "0 0.5 0.5 0.5 0.5")
    write_file(tmp_path / "classes.txt", "\x1b[2Jx")
    printed = run_cli("evaluate", tmp_path, "--labels", "--top-k=1").stdout
    assert "\\x1b[2Jx" in printed
    assert "\x1b" not in printed
