"""Everything that users call, through each interface, on three sizes of image. On one thread."""

import argparse
import base64
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import httpx
import numpy as np
from PIL import Image

from benchmarks.common import (
    encode_jpeg,
    make_command,
    make_flags,
    make_mosaic,
    measure_median_ms,
    print_table,
    run_measured,
    time_call,
)
from benchmarks.peers import Peers
from benchmarks.server import run_server
from boxscout import Client, Proposer
from boxscout.datasets import read_dataset
from boxscout.jobs.formats import FORMATS
from boxscout_core.edgeboxes import PRESETS

HEADER = (
    *("Call", "Image", "Python", "REST", "gRPC", "CLI, cold", "Peak MB"),
    *("Peer", "Speed", "Stages"),
)
_UNREFINED = {"refiner": "none", "top_k": 1000}
_SEARCH = {"method": "selective-search", **_UNREFINED}
# The options of each call, and OpenCV's counterpart with its preset.
CALLS: dict[str, tuple[dict[str, Any], tuple[str, str]]] = {
    "default": ({}, ("search", "fast")),
    "`tile=0`": ({"tile": 0}, ("search", "fast")),
    "`accurate`": ({"refiner": "accurate"}, ("search", "fast")),
    "`dense`": ({"method": "dense"}, ("search", "fast")),
    "`cascade`": ({"cascade": True}, ("search", "fast")),
    "`distinct`": ({"distinct": True}, ("search", "fast")),
    "`labels`, `features`": ({"labels": True, "features": True}, ("search", "fast")),
    "`embeddings`": ({"embeddings": True}, ("search", "fast")),
    "`selective-search`": ({"method": "selective-search"}, ("search", "fast")),
    "`combined`": ({"method": "combined"}, ("search", "fast")),
    **{f"Edge Boxes `{x}`": ({"preset": x, **_UNREFINED}, ("network", x)) for x in PRESETS},
    "Edge Boxes, forest": ({"edges": "forest", **_UNREFINED}, ("forest", "70")),
    **{
        f"Selective Search `{x}`": ({"preset": x, **_SEARCH}, ("search", x))
        for x in ("single", "fast", "quality")
    },
}
# The flags of each job, whose relative paths are in an empty directory.
JOBS = {
    **{f"export, `{x}`": (f"--format={x}", "-o", "out") for x in (*FORMATS, "yolo", "voc")},
    "`--draw`": ("--draw=drawings", "-o", "out"),
    "`--crops`, `distinct`": ("--distinct", "--crops=crops", "-o", "out"),
    "`--crops`, 100 boxes": ("--crops=crops", "-o", "out"),
}
_LABEL_CONFIG = """<View><Image name="image" value="$image"/>
<RectangleLabels name="label" toName="image"><Label value="object"/></RectangleLabels></View>"""
_RUNS, _MAX_SECONDS = 5, 5
_JOB_IMAGES = 4
_INPUT_BOX_COUNT = 100

type Row = dict[str, object]  # by the names of HEADER


@dataclass
class ImageBenchmark:
    """The interfaces, and one image."""

    proposer: Proposer
    http: httpx.Client
    client: Client
    peers: Peers
    path: Path

    def generate_rows(self) -> Iterator[tuple[str, Row]]:
        peer_times = {key: self._time_peer(*key) for key in {peer for _, peer in CALLS.values()}}
        for name, (options, peer) in CALLS.items():
            # The peers search one working size, so only the default call may use tiles.
            yield name, self._time_propose(options and options | {"tile": 0}, peer_times[peer])
        example = self.proposer.propose(self.path, top_k=1, tile=0).boxes.tolist()
        options = {"example_boxes": example, "tile": 0}
        yield "one example", self._time_propose(options, peer_times["search", "fast"])
        yield from self._time_other_calls()
        yield from self._time_jobs()

    def _time_propose(self, options: dict[str, Any], peer_ms: float) -> Row:
        image = self.path.read_bytes()
        query = {name: json.dumps(x) if isinstance(x, list) else x for name, x in options.items()}
        call = partial(self.proposer.propose, image, **options)
        row = _time_interfaces(
            Python=call,
            REST=lambda: self._post_request("/proposals", params=query, content=image).json(),
            gRPC=partial(self.client.propose, image, **options),
        )
        row |= _time_command("propose", self.path, *make_flags(options))
        return row | {"Peer": round(peer_ms), "Speed": f"{peer_ms / row['Python']:.1f}x"}

    def _time_other_calls(self) -> Iterator[tuple[str, Row]]:
        image, proposer, client = self.path.read_bytes(), self.proposer, self.client
        boxes = proposer.propose(image, refiner="none", top_k=_INPUT_BOX_COUNT).boxes
        form = {"files": {"image": image}, "data": {"boxes": json.dumps(boxes.tolist())}}
        row = _time_interfaces(
            Python=partial(proposer.refine, image, boxes),
            REST=lambda: self._post_request("/refine", **form).json(),
            gRPC=partial(client.refine, image, boxes),
        )
        yield f"`refine`, {_INPUT_BOX_COUNT} boxes", row
        row = _time_interfaces(
            Python=partial(proposer.edges, image),
            REST=partial(self._post_request, "/edges", content=image),
            gRPC=partial(client.edges, image),
        )
        yield "`edges`", row | _time_command("edges", self.path, "-o", "edges.png")
        row = _time_interfaces(
            Python=lambda: list(proposer.propose_many([image] * _JOB_IMAGES, tile=0)),
            gRPC=lambda: list(client.propose_many([image] * _JOB_IMAGES, tile=0)),
        )
        yield "`propose_many`", row
        uri = f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
        request = {"tasks": [{"id": 1, "data": {"image": uri}}], "label_config": _LABEL_CONFIG}
        row = _time_interfaces(
            REST=partial(self._post_request, "/label-studio/predict", json=request)
        )
        yield "Label Studio", row

    def _time_jobs(self) -> Iterator[tuple[str, Row]]:
        labels = self._write_dataset()
        for name, flags in JOBS.items():
            yield name, _time_command("propose", labels, "--tile=0", *flags)
        yield "`--examples`", _time_command("propose", labels, "--tile=0", f"--examples={labels}")
        yield "video", _time_command("propose", self._write_video(), "--tile=0")
        yield "`evaluate`", _time_command("evaluate", labels, "--tile=0")

    def _post_request(self, route: str, **arguments: Any) -> httpx.Response:
        return self.http.post(route, **arguments).raise_for_status()

    def _write_video(self) -> Path:
        frame, path = cv2.imread(self.path), self.path.with_suffix(".avi")
        writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 25, frame.shape[1::-1])
        for _ in range(_JOB_IMAGES):
            writer.write(frame)
        writer.release()
        return path

    def _write_dataset(self) -> Path:
        images = [{"id": n, "file_name": f"{n}-{self.path.name}"} for n in range(_JOB_IMAGES)]
        for image in images:
            self.path.with_name(image["file_name"]).hardlink_to(self.path)
        boxes = [{"image_id": x["id"], "category_id": 1, "bbox": [9, 9, 90, 90]} for x in images]
        labels = self.path.with_suffix(".json")
        labels.write_text(json.dumps({"images": images, "annotations": boxes}))
        return labels

    def _time_peer(self, kind: str, preset: str) -> float:
        """OpenCV gets the image at our working size; its Edge Boxes time excludes the edge map."""
        if kind == "search":
            return 1000 * self.peers("run_selective_search", self.path.read_bytes(), preset)[1]
        maps = self.proposer.edges(self.path, edges=kind, max_side=512)
        return 1000 * self.peers("run_edge_boxes", maps, *PRESETS[preset])[1]


def _time_interfaces(**calls: Callable[[], Any]) -> dict[str, Any]:
    """Each call's median milliseconds after a warm-up, and the stages of 1 ms or more in Python."""
    rounds, deadline = [], time.monotonic() + _MAX_SECONDS
    while len(rounds) < 2 or (len(rounds) <= _RUNS and time.monotonic() < deadline):
        rounds.append([time_call(call) for call in calls.values()])
    times = np.median([[1000 * seconds for _, seconds in results] for results in rounds[1:]], 0)
    timings = [getattr(results[0][0], "timings", {}) for results in rounds[1:]]
    stages = {name: np.median([timing[name] for timing in timings]) for name in timings[0]}
    summary = ", ".join(f"{name} {ms:.0f}" for name, ms in stages.items() if ms >= 1)
    return dict(zip(calls, times.tolist(), strict=True)) | {"Stages": summary}


def _time_command(*arguments: object) -> Row:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        seconds, megabytes = run_measured(make_command(*arguments, "--threads=1"))
    return {"CLI, cold": round(1000 * seconds), "Peak MB": round(megabytes)}


def make_image_files(dataset: Path) -> dict[str, bytes]:
    paths = [sample.path for sample in read_dataset(dataset).samples[:20]]
    photos = [Image.open(path).convert("RGB") for path in paths]
    # A camera's pixels are softer than a shrunken photograph's, so the mosaic is enlarged.
    return {
        "160 x 120": encode_jpeg(photos[0].resize((160, 120))),
        "VOC": encode_jpeg(photos[0].resize((500, 375))),
        "12 MP": encode_jpeg(make_mosaic(photos, 2016, 1512).resize((4032, 3024))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="its first images make the three sizes")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--images", type=Path, nargs="+", help="time these files instead")
    arguments = parser.parse_args()
    images = {path.name: path.read_bytes() for path in arguments.images or ()}
    proposer, rows = Proposer("cpu", threads=1), []
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # A task with a data URI makes the server fetch nothing from this address.
        flags = "--threads=1", "--device=cpu", "--label-studio-url=http://127.0.0.1:9"
        server = stack.enter_context(run_server(*flags))
        http = stack.enter_context(httpx.Client(base_url=server.url, timeout=120))
        client = stack.enter_context(Client(server.address))
        peers = stack.enter_context(Peers(arguments.peer_python))
        for index, (size, content) in enumerate(
            (images or make_image_files(arguments.dataset)).items()
        ):
            print(f"timing {size}", file=sys.stderr)
            (path := temporary_directory / f"{index}.jpg").write_bytes(content)
            benchmark = ImageBenchmark(proposer, http, client, peers, path)
            rows.append([{"Call": x, "Image": size} | row for x, row in benchmark.generate_rows()])
    help_ms = measure_median_ms(
        subprocess.run, make_command("--help"), capture_output=True, runs=_RUNS
    )
    by_call = [row for same_call in zip(*rows, strict=True) for row in same_call]
    by_call.append({"Call": "`--help`", "CLI, cold": round(help_ms)})
    print_table(HEADER, [[row.get(name, "") for name in HEADER] for row in by_call])


if __name__ == "__main__":
    main()
