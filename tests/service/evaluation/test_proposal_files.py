import json

import pytest

from boxscout import InvalidInputError
from boxscout.datasets import Dataset, LabelledBox, Sample, read_dataset
from boxscout.evaluation.detection import score_detections
from boxscout.evaluation.proposal_files import read_proposals
from tests.helpers import make_noise, run_cli, write_file


@pytest.fixture
def match_entries(tmp_path):
    """A function from a data set's images and a file's entries to each image's entry numbers."""

    def read_scores(images, *entries):
        samples = [Sample(key, write_file(tmp_path / name, name)) for key, name in images.items()]
        lines = [
            json.dumps(entry | {"proposals": [{"box": [0, 0, 1, 1], "score": index}]})
            for index, entry in enumerate(entries, 1)
        ]
        file = read_proposals(
            write_file(tmp_path / "p.jsonl", "\n".join(lines)), Dataset("", samples)
        )
        return [result.scores.tolist() for result in file.results]

    return read_scores


def test_a_name_takes_precedence_over_an_id(match_entries):
    assert match_entries({0: "1.jpg", 1: "2.jpg"}, {"id": 1, "image": "1.jpg"}) == [[1], []]


def test_directories_distinguish_images(match_entries):
    entries = {"image": "D:\\set\\B\\x.JPG"}, {"image": "/mnt/a/x.jpg"}
    assert match_entries({1: "a/x.jpg", 2: "b/x.jpg"}, *entries) == [[2], [1]]


def test_ids_with_the_same_numeric_value_are_distinct(match_entries):
    images = {name: f"{name}.jpg" for name in ("1_23", "12_3", "007", "7", "000042")}
    entries = {"id": "12_3"}, {"id": "007"}, {"image_id": 42}
    assert match_entries(images, *entries) == [[], [1], [2], [], [3]]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"image": "z.jpg", "id": "y"}, "not in the data set"),
        ({"id": 5}, "not in the data set"),
        ({"image": "x.jpg"}, "may be .*a/x.jpg or .*b/x.jpg"),
        ({"id": 123}, "may be"),
        ({"image": "val/y.jpg"}, "both resolve to"),
        ({}, "neither"),
    ],
)
def test_an_unmatched_or_ambiguous_entry_is_rejected(match_entries, entry, cause):
    with pytest.raises(InvalidInputError, match=f"line 2: .*{cause}"):
        match_entries(
            {"1_23": "a/x.jpg", "12_3": "b/x.jpg", "y": "y.jpg"}, {"image": "t/y.jpg"}, entry
        )


def test_a_file_of_the_same_name_is_the_image_only_if_it_is_a_copy(match_entries, tmp_path):
    entry = {"image": str(write_file(tmp_path / "train/x.jpg", "val/x.jpg"))}
    assert match_entries({1: "val/x.jpg"}, entry) == [[1]]
    write_file(tmp_path / "train/x.jpg", "another image")
    with pytest.raises(InvalidInputError, match="not in the data set"):
        match_entries({1: "val/x.jpg"}, entry)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"id": 1, "proposals": []}\n\n{"id": 1, "prop', "line 3: neither jsonl"),
        ('\n{"id": 1, "proposals": [{"box": [0, 0, NaN, 1]}]}', "line 2: .*finite.*box"),
        ('{"id": 1, "proposals": [{"box": [5, 5, 2, 2]}]}', "line 1: a box ends before"),
        ('{"id": 1, "width": 20, "height": 15, "proposals": []}', "line 1: .*20 x 15"),
        ('[\n{"image_id": 1, "bbox": [0, 0, 1, 1]},\n\n{"image_id": 1}]', "line 4: .*bbox"),
        ('[\n{"image_id": 1,}]', "line 2: not JSON"),
        ("[]", "no entry"),
    ],
)
def test_an_error_reports_its_line(tmp_path, text, cause):
    dataset = Dataset("", [Sample(1, tmp_path / "a.jpg", size=(40, 30))])
    with pytest.raises(InvalidInputError, match=cause):
        read_proposals(write_file(tmp_path / "p", text), dataset)


def test_coco_results_of_a_directory_match_images_with_other_ids(proposer, photo, tmp_path):
    paths = [write_file(tmp_path / f"in/{index}.png", photo[:: 3 - 2 * index]) for index in (1, 2)]
    run_cli("propose", tmp_path / "in", "--format=coco", "--top-k=1", "-o", tmp_path / "p.json")
    dataset = Dataset("", [Sample(2, paths[0]), Sample(1, paths[1])])
    for result, path in zip(
        read_proposals(tmp_path / "p.json", dataset).results, paths, strict=True
    ):
        assert result.boxes.tolist() == proposer.propose(path, top_k=1).boxes.tolist()


def test_proposals_for_an_entire_yolo_set_score_its_split(tmp_path):
    for index, split in enumerate(("train", "val")):
        write_file(tmp_path / f"images/{split}/a.png", make_noise(40, 30, index))
        write_file(tmp_path / f"labels/{split}/a.txt", "0 0.5 0.5 0.5 0.5")
    data = write_file(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [x]")
    lines = run_cli("propose", data, "--top-k=1").stdout
    (result,) = read_proposals(write_file(tmp_path / "p", lines), read_dataset(data)).results
    assert result.boxes[0].tolist() == json.loads(lines.splitlines()[1])["proposals"][0]["box"]


@pytest.mark.parametrize(
    ("categories", "result_ids", "expected", "warning"),
    [
        ({"a": 0, "b": 1}, [0, 1], ["a", "b"], ""),
        ({"a": 0, "b": 1}, [1, 2], ["a", "b"], "id +1"),
        ({"a": 0, "b": 1, "c": 2}, [1, 2], ["a", "b"], "id +1"),
        ({"a": 1, "b": 2}, [0, 1], ["a", "b"], "id -1"),
        ({"a": 3, "b": 9}, [0, 1], ["a", "b"], "index from 0"),
        ({}, [1, 2], ["a", "b"], "index from 1"),
        ({"a": 1, "b": 2}, [2, 1], ["b", "a"], ""),
        ({"a": 1, "b": 2}, [1, 7], ["a", "category 7"], "no category_id 7"),
        ({"a": 1, "b": 2}, [1, 1], ["a", "a"], "every category_id is that of 'a'"),
        ({"a": 1, "b": 2}, [7, 7], None, "no category_id 7"),
    ],
)
def test_category_ids_are_resolved_or_reported(
    tmp_path, caplog, categories, result_ids, expected, warning
):
    objects = [LabelledBox((9 * index, 0, 9 * index + 9, 9), "ab"[index % 2]) for index in range(6)]
    entries = [
        {"image_id": 1, "category_id": result_ids[index % 2], "bbox": [9 * index, 0, 9, 9]}
        for index in range(6)
    ]
    dataset = Dataset("", [Sample(1, tmp_path / "a.jpg", objects)], categories)
    (result,) = read_proposals(write_file(tmp_path / "p.json", entries), dataset).results
    assert result.labels == (expected and expected * 3)
    assert warning in caplog.text if warning else not caplog.text


def test_a_result_without_bbox_gets_its_masks_box(tmp_path):
    entry = {"image_id": 1, "segmentation": {"size": [3, 4], "counts": [4, 2, 6]}}
    dataset = Dataset("", [Sample(1, tmp_path / "a.jpg", size=(4, 3))])
    (result,) = read_proposals(write_file(tmp_path / "p.json", [entry]), dataset).results
    assert result.boxes.tolist() == [[1, 1, 2, 3]]


def test_class_ap_ranks_by_score_times_confidence(tmp_path):
    proposals = [
        {"box": [20, 0, 29, 9], "score": 0.9, "label": "cat", "confidence": 0.1},
        {"box": [0, 0, 9, 9], "score": 0.5, "label": "cat", "confidence": 0.8},
    ]
    sample = Sample(1, tmp_path / "a.jpg", [LabelledBox((0, 0, 9, 9), "cat")])
    path = write_file(tmp_path / "p.jsonl", {"id": 1, "proposals": proposals})
    scores = score_detections([(sample, read_proposals(path, Dataset("", [sample])).results[0])])
    assert (scores.ap50, scores.by_class["cat"].ap50) == (50, 100)
    assert scores.by_class["cat"].threshold == 0.5
