"""The protocol-independent core, without sockets."""

import asyncio
import gc
import json
import shutil
import threading
import weakref

import numpy as np
import pytest

from boxscout import BoxscoutError, InvalidInputError, OverloadedError, Proposals
from boxscout.errors import CancelledError
from boxscout.server.core.costs import check_result_size
from boxscout.server.core.logs import log_request
from boxscout.server.core.metrics import Metrics
from boxscout.server.core.queue import WorkQueue
from boxscout.server.core.service import Call, Service
from boxscout.settings import ServerSettings
from boxscout_models.errors import ModelError
from boxscout_models.store import SHIPPED


def create_service(**values):
    return Service(ServerSettings.parse({"device": "cpu", "threads": 1, **values}))


def test_cancelled_job_never_runs_and_frees_its_slot():
    release, executed = threading.Event(), []

    async def run_scenario():
        queue = WorkQueue(thread_count=1, max_waiting=1, max_bytes=1, metrics=Metrics())
        running_job = asyncio.create_task(queue.run_job(release.wait))
        cancelled_job = asyncio.create_task(queue.run_job(lambda: executed.append("cancelled")))
        await asyncio.sleep(0)
        with pytest.raises(OverloadedError):
            await queue.run_job(list)
        cancelled_job.cancel()
        await queue.wait_for_capacity(0)
        release.set()
        await asyncio.gather(running_job, queue.run_job(lambda: executed.append("next")))
        queue.close()

    asyncio.run(run_scenario())
    assert executed == ["next"]


def test_exception_fails_only_its_request_and_frees_memory():
    service, references = create_service(), []

    def exhaust_memory():
        array = np.zeros(10)
        references.append(weakref.ref(array))
        return np.empty(2**60, np.uint8)

    def raise_model_error():
        raise ModelError("/private/models/mine is damaged")

    async def run_request(job):
        with Call(service, "http", "propose", "") as call:
            return await call.run_job(job)

    async def run_scenario():
        jobs = (exhaust_memory, lambda: references[0]() is None, raise_model_error)
        return await asyncio.gather(*map(run_request, jobs), return_exceptions=True)

    gc.disable()
    try:
        no_memory, was_freed, internal = asyncio.run(run_scenario())
    finally:
        gc.enable()
    assert isinstance(no_memory, OverloadedError)
    assert "out of memory" in str(no_memory)
    assert was_freed
    assert type(internal) is BoxscoutError
    assert "private" not in str(internal)


@pytest.mark.parametrize(
    ("values", "default", "available"),
    [
        ({}, "fast", ["fast", "accurate"]),
        ({"refiner": "accurate"}, "accurate", ["accurate", "fast"]),
        ({"refiners": "accurate, fast"}, "accurate", ["accurate", "fast"]),
        ({"refiner": "none", "refiners": "fast"}, "none", ["fast"]),
        ({"refiners": "none"}, "none", []),
    ],
)
def test_settings_select_default_and_loaded_refiners(photo, values, default, available):
    operations = create_service(**values).operations
    assert operations.get_info()["refiners"] == available
    assert operations.get_info()["models"].keys() == {"network", "forest", *available}
    assert operations.find_proposals(photo[:40, :40], {}).options["refiner"] == default
    if "accurate" not in available:
        with pytest.raises(InvalidInputError, match="not among this server's refiners"):
            operations.find_proposals(photo, {"refiner": "accurate"})


def test_single_added_refiner_is_default(photo, tmp_path):
    operations = create_service(
        model=[shutil.copytree(SHIPPED / "fast", tmp_path / "mine")]
    ).operations
    assert operations.find_proposals(photo, {}).options["refiner"] == "mine"
    assert (
        operations.refine_boxes(photo, ([[0, 0, 9, 9]], None, None), {}).options["refiner"]
        == "mine"
    )


@pytest.mark.parametrize(
    "values", [{"refiner": "mine"}, {"refiners": "mine"}, {"refiner": "fast", "refiners": "none"}]
)
def test_unknown_refiner_fails_startup(values):
    with pytest.raises(InvalidInputError, match="is not among"):
        create_service(**values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 64}, "tiles of 64 pixels, over the limit of 8"),
        ({"tile": 1025}, "tile: this server allows at most 1024"),
        ({"tile": 1024}, "over the limit of 2 with tile=1024"),
        ({"tile": 512, "refine_steps": 1}, "over the limit of 2 with tile=512 and refine_steps"),
        ({"tile": 512, "features": True, "top_k": None}, "at most 10,000 with features"),
        ({"tile": 512, "alpha": 0.9}, "no tiles with alpha above 0.85"),
    ],
)
def test_the_tiles_of_one_request_are_limited(options, message):
    operations, strip = create_service(max_tiles=8).operations, np.zeros((32, 2000, 3), np.uint8)
    with pytest.raises(InvalidInputError, match=message):
        operations.find_proposals(strip, options)
    assert operations.find_proposals(strip, {"tile": 512}).options["tile"] == 512


@pytest.mark.parametrize(
    ("options", "expected_view_count"),
    [({"refiner": "none"}, 5), ({"refine_steps": 1}, 2), ({"alpha": 0.9}, 1)],
)
def test_automatic_tiles_stay_within_the_tile_limit(options, expected_view_count):
    service, batch_sizes = create_service(max_tiles=4), []
    service.operations.limits.catalog.runtime.on_batch = batch_sizes.append
    strip = np.random.default_rng(0).integers(0, 256, (32, 6000, 3), np.uint8)
    result = service.operations.find_proposals(strip, {"tile": "auto", "max_side": 256, **options})
    assert result.options["tile"] == "auto"
    assert len(batch_sizes) == expected_view_count


@pytest.mark.parametrize("address", ["0.0.0.0", "192.0.2.7", "[::]"])
def test_non_loopback_publish_requires_key_or_allow_anonymous(address):
    with pytest.raises(InvalidInputError, match="BOXSCOUT_ALLOW_ANONYMOUS"):
        ServerSettings.parse({"publish": address, "api_key": ""})
    for values in ({"api_key": "sesame"}, {"allow_anonymous": True}, {"publish": "[::1]"}):
        assert ServerSettings.parse({"publish": address, **values}).publish


def test_log_lines_escape_control_characters(capsys):
    text = "a\n\x1b[2J\x7f\x9b\u2028\u202e\udce9"
    log_request("propose", {"text": text})
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isascii()
    assert line.isprintable()
    assert json.loads(line)["text"] == text


def test_running_job_stops_when_its_call_is_cancelled(photo):
    service, errors = create_service(), []
    has_started, can_continue = threading.Event(), threading.Event()

    def run_pipeline(call):
        has_started.set()
        can_continue.wait()
        try:
            service.operations.find_proposals(photo, {}, call.is_cancelled)
        except CancelledError as error:
            errors.append(error)

    async def run_request():
        with Call(service, "http", "propose", "") as call:
            await call.run_job(lambda: run_pipeline(call))

    async def run_scenario():
        task = asyncio.create_task(run_request())
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        await asyncio.wait([task])
        can_continue.set()
        service.queue.close()

    asyncio.run(run_scenario())
    assert len(errors) == 1


def test_result_with_too_many_numbers_is_rejected():
    def make_result(count):
        boxes, scores, features = (np.zeros((count, *x), np.float32) for x in ([4], [], [256]))
        return Proposals(9, 9, boxes, scores, features=features)

    check_result_size(make_result(10_000))
    with pytest.raises(InvalidInputError, match="20,000 boxes"):
        check_result_size(make_result(20_000))
