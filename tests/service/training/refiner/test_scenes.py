import json
from dataclasses import replace

import numpy as np
import pytest

from boxscout.training.refiner.composing import sprites
from boxscout.training.refiner.composing.composer import Composer
from boxscout.training.refiner.composing.pasting import paste_objects
from boxscout.training.refiner.crops import CropSampler
from boxscout.training.refiner.data import TrainingData
from boxscout.training.refiner.scale import Scale, choose_scale, has_constant_magnification
from boxscout.training.refiner.scenes import DihedralTransform, Labels, Scene, make_empty_boxes
from boxscout_core import box_iou
from tests.drawings import draw_disc


def find_bright_box(pixels, level=120):
    rows, columns = np.nonzero(np.asarray(pixels).min(2) > level)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.fixture
def data(discs):
    return TrainingData.read([discs], [])


def test_a_small_set_holds_out_a_fifth_unless_validation_is_given(discs, data):
    assert [item.path.stem for item in data.held_out[0].samples] == ["004", "009"]
    assert len(data.images) == 8
    (discs / "ImageSets/Main/val.txt").write_text("001\n")
    validated = TrainingData.read([discs], [discs])
    assert [item.path.stem for item in validated.held_out[0].samples] == ["001"]
    assert "001" not in [item.path.stem for item in validated.images]
    assert len(validated.images) == 9


@pytest.mark.parametrize(("old", "new"), [("disc", "dish"), ("<ymax>", "<ymax>1")])
def test_a_corrected_label_changes_the_digest_but_a_moved_directory_does_not(discs, data, old, new):
    moved = discs.rename(discs.with_name("moved"))
    assert TrainingData.read([moved], []).digest == data.digest
    labels = moved / "Annotations/000.xml"
    labels.write_text(labels.read_text().replace(old, new))
    assert TrainingData.read([moved], []).digest != data.digest


def test_teacher_labels_add_weighted_boxes_and_exclude_held_out_images(discs):
    x, y, _, _ = box = draw_disc(0)[2]
    teacher_boxes = [
        ([x + 2, y, 50, 50], 0.5),
        ([120, 5, 20, 20], 0.125),
        ([120, 90, 20, 20], 0.01),
    ]
    content = {
        "model_labelled_by": ["teacher"],
        "categories": [{"id": 1, "name": "unnamed"}],
        "images": [{"id": n, "file_name": f"JPEGImages/00{n}.jpg"} for n in (0, 4)],
        "annotations": [
            {"image_id": 0, "category_id": 1, "bbox": bbox, "score": score}
            for bbox, score in teacher_boxes
        ],
    }
    (discs / "teacher.json").write_text(json.dumps(content))
    data = TrainingData.read([discs / "teacher.json", discs], [])
    assert len(data.images) == 8
    labels = data.images[0].labels
    assert labels.boxes.tolist() == [list(box), [120, 5, 140, 25]]
    np.testing.assert_allclose(labels.weights, [1, 0.9 * 0.25**0.7])


def test_exported_proposals_have_full_weight(discs):
    boxes = [[12 * x, 12 * y, 10, 10] for x, y in np.ndindex(10, 10)]
    content = {
        "model_labelled_by": ["fast"],
        "categories": [{"id": 1, "name": "object"}],
        "images": [{"id": 0, "file_name": "JPEGImages/000.jpg"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": x, "score": 0.4} for x in boxes],
    }
    (discs / "written.json").write_text(json.dumps(content))
    labels = TrainingData.read([discs / "written.json"], []).images[0].labels
    assert labels.is_exhaustive
    assert labels.weights.tolist() == [1] * 100


@pytest.mark.parametrize(
    ("size", "expected"),
    [((500, 400), (512, None)), ((2400, 1800), (768, None)), ((6000, 4000), (512, 512))],
)
def test_scale_is_chosen_from_object_size(data, size, expected):
    assert choose_scale([replace(item, size=size) for item in data.images]) == expected


def test_a_tile_preserves_object_positions(data):
    crops, rng = CropSampler(data.images, Scale(512, 96)), np.random.default_rng(0)
    scenes = [crops.load_scene(crops.sample_crop(index, rng)) for index in range(8)]
    assert {tuple(item.size) for item in scenes} == {(96, 96), (256, 205)}
    for scene in scenes:
        for box in scene.labels.boxes:
            np.testing.assert_allclose(box, find_bright_box(scene.pixels), atol=4)


@pytest.mark.parametrize("role", ["main", "added", "diagram", "packed"])
@pytest.mark.parametrize("seed", range(12))
def test_pasted_objects_have_exact_boxes(seed, role):
    white = np.full((30, 50, 4), 255, np.uint8)
    black = Scene(np.zeros((192, 256, 3), np.uint8), Labels())
    scene = paste_objects(black, lambda side: white, np.random.default_rng(seed), role)
    covered = np.zeros((192, 256), np.bool_)
    for x1, y1, x2, y2 in np.rint(scene.labels.boxes).astype(int):
        covered[max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = True
        inside = scene.pixels[y1:y2, x1:x2]
        np.testing.assert_allclose(find_bright_box(inside, 20), [0, 0, x2 - x1, y2 - y1], atol=1)
    assert covered.any()
    assert (scene.pixels[~covered] > 150).sum() <= 30


def test_a_sprite_is_masked_by_its_outline(data):
    outlined = data.images[0].objects[0]._replace(outline=[[10, 20, 50, 20, 10, 50]])
    sprite = sprites.extract_cut_out(draw_disc(0)[0], outlined)
    np.testing.assert_allclose(sprite.shape, (30, 40, 4), atol=3)
    assert (sprite[5, 5, 3], sprite[-5, -5, 3]) == (255, 0)


def test_a_seed_gives_one_composed_scene_with_valid_boxes(data):
    composer = Composer(data.images)
    for seed in range(60):
        scene, repeated = (
            composer.compose_scene(160, 128, np.random.default_rng(seed)) for _ in range(2)
        )
        assert scene.pixels.shape == (128, 160, 3)
        assert np.array_equal(scene.pixels, repeated.pixels)
        labels = scene.labels
        assert len(labels.boxes) == len(labels.weights) == len(labels.names)
        assert ((labels.boxes >= 0) & (labels.boxes <= [160, 128] * 2)).all()


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("flips", [False, True])
def test_a_dihedral_transform_moves_boxes_with_the_pixels(data, transposes, flips):
    scene = data.images[0].load_scene(512)
    transformed = DihedralTransform(transposes, flips).apply_to_scene(scene)
    np.testing.assert_allclose(
        transformed.labels.boxes[0], find_bright_box(transformed.pixels), atol=2
    )
    assert np.array_equal(transformed.pixels, scene.pixels) != (transposes or flips)


def test_constant_magnification_needs_enough_images_with_similar_object_sizes(data):
    identical = [data.images[0]] * 8
    varied = [replace(item, size=(300 + 100 * n, 200)) for n, item in enumerate(identical)]
    assert has_constant_magnification(identical + varied[-1:])
    assert not has_constant_magnification(varied)
    assert not has_constant_magnification(identical[:3])


def test_a_view_moves_boxes_and_context_with_its_pixels(data):
    pytest.importorskip("torch")
    from boxscout.training.refiner.context_cache import ContextMap
    from boxscout.training.refiner.views import sample_view

    scene = data.images[0].load_scene(512)
    for seed in range(6):
        rng = np.random.default_rng(seed)
        view = sample_view(scene, make_empty_boxes(), None, (256, 224), (0.8, 1), rng)
        brightness = view.pixels.min(2).astype(float)
        actual = find_bright_box(view.pixels, (brightness.min() + brightness.max()) / 2)
        assert box_iou(view.labels.boxes, [actual]) > 0.92

    xs, ys = np.meshgrid(np.arange(20) * 10 + 5, np.arange(10) * 10 + 5)
    context = ContextMap(np.float32([xs, ys]), np.array([200, 100]))
    mirrored = context.sample_view(np.array([-2, 2]), np.array([300, -20]), (64, 32))
    np.testing.assert_allclose(mirrored[0, :, 0], (300 - np.arange(8, 64, 16)) / 2, atol=1e-3)
    np.testing.assert_allclose(mirrored[:, 0, 1], [14, 22], atol=1e-3)
