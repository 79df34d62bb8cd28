import inspect
import pydoc
from collections.abc import Sequence
from typing import get_type_hints

import numpy as np
import pytest
from numpy.typing import ArrayLike

from boxscout import AsyncClient, Client, InvalidInputError, Options, Proposer
from boxscout.pipeline.keywords import EdgeKeywords, ProposeKeywords, RefineKeywords
from boxscout.pipeline.options import EdgeOptions, RefineOptions
from boxscout.wire import messages

MODEL_DEFAULTS = {"max_side": 96, "tile": 128, "nms_iou": 0.6, "cascade": True}


def test_refiner_defaults_are_used_and_reported(proposer, make_retuned_model, photo):
    custom_proposer, image = (
        Proposer("cpu", 1, models=[make_retuned_model(**MODEL_DEFAULTS)]),
        photo[::2, ::2],
    )
    result = custom_proposer.propose(image, refiner="mine")
    assert result.options.items() >= MODEL_DEFAULTS.items()
    assert custom_proposer.describe_options(Options(refiner="mine"))["options"] == result.options
    assert np.array_equal(result.boxes, proposer.propose(image, **MODEL_DEFAULTS).boxes)
    refined = custom_proposer.refine(image, [[5, 5, 50, 50]], refiner="mine").options
    assert (refined["max_side"], refined["tile"], refined["nms_iou"]) == (96, 128, None)


@pytest.mark.parametrize(
    ("requested", "expected_values"),
    [
        (
            {"tile": 0, "cascade": False, "nms_iou": 1},
            {"tile": None, "cascade": False, "nms_iou": 1},
        ),
        ({"tile": None, "max_side": 512}, {"tile": None, "max_side": 512}),
        ({"nms_iou": None}, {"nms_iou": 0.6}),
        ({"distinct": True}, {"min_score": 0.25, "top_k": None}),
        ({"distinct": True, "min_score": 0, "top_k": 100}, {"min_score": 0, "top_k": 100}),
    ],
)
def test_explicit_options_override_defaults_locally_and_over_grpc(
    make_retuned_model, requested, expected_values
):
    custom_proposer = Proposer(
        "cpu", 1, models=[make_retuned_model(**MODEL_DEFAULTS, distinct_score=0.25)]
    )
    requested = {"refiner": "mine", **requested}
    for option_values in (
        requested,
        messages.decode_options(messages.make_propose_request(b"", requested).options),
    ):
        echoed = custom_proposer.describe_options(Options.parse(option_values))["options"]
        assert echoed.items() >= expected_values.items()
        assert custom_proposer.describe_options(Options.parse(echoed))["options"] == echoed


def test_cascade_defaults_to_false_if_the_refiner_lacks_one(make_retuned_model):
    custom_proposer = Proposer(
        "cpu", 1, models=[make_retuned_model(without="cascade", cascade=True)]
    )
    assert not custom_proposer.resolve_options(Options(refiner="mine")).cascade
    with pytest.raises(InvalidInputError, match="trained without one"):
        custom_proposer.resolve_options(Options(refiner="mine", cascade=True))


@pytest.mark.parametrize(
    ("keywords", "model"),
    [(ProposeKeywords, Options), (RefineKeywords, RefineOptions), (EdgeKeywords, EdgeOptions)],
)
def test_keyword_types_match_option_fields(keywords, model):
    defined = {name: field.annotation for name, field in model.model_fields.items()}
    if model is Options:  # These are converted to lists before validation.
        defined |= dict.fromkeys(("example_boxes", "example_embeddings"), ArrayLike | None)
        defined["example_labels"] = Sequence[int | str] | None
    assert get_type_hints(keywords) == defined


@pytest.mark.parametrize(
    "method", [Proposer.propose, Proposer.propose_many, Client.propose, AsyncClient.propose_stream]
)
def test_help_shows_each_option(method):
    assert inspect.signature(method).parameters.keys() >= Options.model_fields.keys()
    shown = pydoc.render_doc(method, renderer=pydoc.plaintext)
    assert "top_k: int | None = 100" in shown
    assert Options.model_fields["tile"].description in shown


def test_only_added_refiner_is_the_default(proposer, make_retuned_model, photo):
    directory = make_retuned_model(max_side=64)
    single = Proposer("cpu", 1, models=[directory])
    for result in (single.propose(photo), single.refine(photo, [[5, 5, 50, 50]])):
        assert (result.options["refiner"], result.options["max_side"]) == ("mine", 64)
    assert list(single.describe_options(Options())["models"]) == ["mine"]
    assert single.resolve_options(Options(refiner="fast")).refiner == "fast"
    (other := directory.with_name("other")).symlink_to(directory)
    several = Proposer("cpu", 1, models=[directory, other])
    assert several.default_refiner == proposer.default_refiner == "fast"


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({}, {"sharpen": 2, "multiscale": True, "seed": 3, "tile_overlap": 0.4}),
        ({"method": "dense"}, {"edges": "forest", "alpha": 0.5, "kappa": 2, "segment_scale": 1}),
        ({"refiner": "none", "edges": "forest", "sharpen": 1}, {"refine_steps": 3}),
    ],
)
def test_option_without_effect_is_reported_as_none(proposer, photo, options, unused):
    result = proposer.propose(photo, max_side=96, **{"tile": 0} | options, **unused)
    assert result.options.items() >= (options | dict.fromkeys(unused)).items()
    assert proposer.propose(photo, **result.options).to_dict() == result.to_dict()


def test_models_may_be_a_single_path(make_retuned_model):
    directory = make_retuned_model()
    for models in (directory, str(directory)):
        assert Proposer("cpu", 1, models=models).info()["refiners"] == ["fast", "accurate", "mine"]
