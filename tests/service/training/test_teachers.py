"""The real models, from the Hugging Face hub."""

import numpy as np
import pytest
from skimage import data

from boxscout.datasets import UNNAMED, LabelledBox, stack_boxes
from boxscout_core import box_iou
from tests.drawings import draw_disc

torch = pytest.importorskip("torch")

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from boxscout.training.teachers import OwlVit, Sam


def load_teacher(teacher_class):
    """Skip only if the download fails: an error while loading must fail the test."""
    try:
        snapshot_download(teacher_class.name, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"cannot download {teacher_class.name}: {error}")
    return teacher_class(torch.device("cpu"))


def test_owl_vit_finds_the_cup_and_the_saucer():
    objects = load_teacher(OwlVit)(data.coffee())
    scores = [labelled.score for labelled in objects]
    assert scores == sorted(scores, reverse=True)
    assert {labelled.label for labelled in objects} == {UNNAMED}
    cup, saucer = (172, 18, 410, 305), (76, 70, 482, 390)
    assert box_iou([cup, saucer], stack_boxes(objects[:5])).max(1).min() > 0.7


def test_sam_tightens_and_outlines_a_confident_box():
    pixels, _, expected_box = draw_disc(0)
    loose_box = tuple(np.add(expected_box, (-3, -3, 3, 3)).tolist())
    low_scoring = LabelledBox((0, 0, 20, 20), UNNAMED, score=0.05)
    objects = [LabelledBox(loose_box, UNNAMED, score=0.9), low_scoring]
    tightened, unchanged = load_teacher(Sam)(pixels, objects)
    assert tightened.box == pytest.approx(expected_box, abs=1)
    assert np.reshape(tightened.outline, (-1, 2)).min(0) == pytest.approx(expected_box[:2], abs=2)
    assert unchanged == low_scoring
