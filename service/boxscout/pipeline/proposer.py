"""The public entry point of the pipeline. Every interface calls this and adds no vision logic."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from importlib.metadata import version
from math import isqrt
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import cv2
import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike

from boxscout.errors import DeviceError, InvalidInputError
from boxscout.pipeline import input_boxes
from boxscout.pipeline.backbone import list_graphs
from boxscout.pipeline.catalog import Catalog
from boxscout.pipeline.image_streams import check_image_iterable, copy_image
from boxscout.pipeline.images import NETWORK_SIDES, Channels, ImageSource, Limits
from boxscout.pipeline.keywords import (
    EdgeKeywords,
    ProposeKeywords,
    RefineKeywords,
    document_options,
)
from boxscout.pipeline.options import (
    EDGE_MAP_SIDE,
    MAX_VIEW_PIXELS,
    EdgeOptions,
    Options,
    RefineOptions,
)
from boxscout.pipeline.parallel import map_in_order
from boxscout.pipeline.plan import EdgePlan, Plan, make_plan, make_refine_plan, resolve_options
from boxscout.pipeline.request import Request
from boxscout.pipeline.results import Proposals
from boxscout.pipeline.stages import compute_edge_maps, propose_boxes, refine_boxes
from boxscout.pipeline.timing import CancellationCheck
from boxscout_core import Strategies
from boxscout_core.arrays import Floats
from boxscout_models.runtime.devices import choose_device
from boxscout_models.runtime.sessions import SIZE_MULTIPLE, Runtime
from boxscout_models.store import StoredModel

_VERSION = version("boxscout")
_Path = str | os.PathLike[str]


class Proposer:
    """Proposes and tightens boxes.

    Any number of threads may share one, and it may go to a forked or a spawned process.

    Parameters
    ----------
    device
        ``cpu``, ``cuda``, or ``auto``, which takes CUDA where it works.
    threads
        The CPU threads that one call keeps busy; by default, all that the CPU quota allows.
    models
        A directory made by ``boxscout train``, or several. A single refiner becomes the default.
    max_bytes, max_pixels, max_tiles
        An image that has more is refused.
    runtime
        Runs the networks, and decides the device. It is not kept in another process.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> Proposer().propose(astronaut(), top_k=10).boxes.shape
    (10, 4)
    """

    def __init__(
        self,
        device: str = "auto",
        threads: int | None = None,
        *,
        models: _Path | Iterable[_Path | StoredModel] = (),
        max_bytes: int = Limits.max_bytes,
        max_pixels: int = Limits.max_pixels,
        max_tiles: int | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise InvalidInputError(f"threads must be at least 1, not {threads}")
        models = [models] if isinstance(models, str | os.PathLike) else models
        added = [x if isinstance(x, StoredModel) else Path(x).absolute() for x in models]
        self.device = runtime.device if runtime else choose_device(device)
        self.threads: int = threads or cpu_count()
        self.limits = Limits(max_bytes, max_pixels, max_tiles)
        self._arguments = {"device": device, "threads": threads, "models": added}
        # OpenCV's share is small, and its pool would compete with ours. The setting is global.
        cv2.setNumThreads(0)
        self.catalog = Catalog(runtime or Runtime(self.device, self.threads), added)
        self._worker_catalog = self.catalog if runtime else self._create_worker_catalog()
        self._is_cuda_context_lost = False
        _proposers.add(self)

    @property
    def runtime(self) -> Runtime:
        """What runs the networks."""
        return self.catalog.runtime

    @property
    def default_refiner(self) -> str:
        """The added refiner if there is exactly one, else ``fast``."""
        return self.catalog.default_refiner

    @document_options(Options)
    def propose(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        strategies: Strategies | None = None,
        is_cancelled: CancellationCheck | None = None,
        **options: Unpack[ProposeKeywords],
    ) -> Proposals:
        """Ranked boxes around the objects in an image.

        Parameters
        ----------
        image
            A path, encoded bytes, an open file, a PIL image, or an array or a tensor.
        channels
            The order of an array's colours; OpenCV's is ``bgr``.
        strategies
            Replaces the preset of Selective Search.
        is_cancelled
            Polled before each stage, from any thread. If true, the call raises ``CancelledError``.

        Returns
        -------
        Proposals
            Boxes in the image's own pixels, best first.
        """
        plan = self.make_plan(Options.parse(options), strategies)
        return self.run_plan(image, plan, channels=channels, is_cancelled=is_cancelled)

    @overload
    def propose_many(
        self,
        images: Iterable[ImageSource],
        *,
        channels: Channels = ...,
        strategies: Strategies | None = ...,
        on_error: Literal["raise"] = ...,
        **options: Unpack[ProposeKeywords],
    ) -> Iterator[Proposals]: ...

    @overload
    def propose_many(
        self,
        images: Iterable[ImageSource],
        *,
        channels: Channels = ...,
        strategies: Strategies | None = ...,
        on_error: Literal["return"],
        **options: Unpack[ProposeKeywords],
    ) -> Iterator[Proposals | Exception]: ...

    @document_options(Options)
    def propose_many(
        self,
        images: Iterable[ImageSource],
        *,
        channels: Channels = "rgb",
        strategies: Strategies | None = None,
        on_error: Literal["raise", "return"] = "raise",
        **options: Unpack[ProposeKeywords],
    ) -> Iterator[Proposals | Exception]:
        """Yield what ``propose`` gives for each image, in order, with one image on each thread.

        ``images`` may be endless: only a few are read ahead. The error of an unreadable image is
        raised in its position or, with ``on_error="return"``, yielded there.
        """
        check_image_iterable(images)
        if on_error not in ("raise", "return"):
            raise InvalidInputError(f"on_error: must be 'raise' or 'return', not {on_error!r}")
        plan = self.make_plan(Options.parse(options), strategies)

        def process_image(image: ImageSource) -> Proposals | Exception:
            try:
                return self.run_plan(image, plan, channels=channels, threads=1)
            except (InvalidInputError, OSError) as error:
                if on_error == "raise":
                    raise
                return error.with_traceback(None)

        # On CUDA, half of the threads wait for the device.
        workers = self.threads * (2 if self.device == "cuda" else 1)
        if workers > 1 and not isinstance(images, list | tuple):
            images = (copy_image(image, self.limits) for image in images)
        return map_in_order(process_image, images, workers)

    @document_options(RefineOptions)
    def refine(
        self,
        image: ImageSource,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: input_boxes.Labels | None = None,
        *,
        channels: Channels = "rgb",
        is_cancelled: CancellationCheck | None = None,
        **options: Unpack[RefineKeywords],
    ) -> Proposals:
        """Tighten any detector's boxes, in their order, and predict each one's IoU.

        ``boxes`` are ``x1, y1, x2, y2`` in pixels, a ``supervision.Detections`` or an Ultralytics
        result. They, ``scores`` and ``labels`` may be lists, arrays or tensors. With ``nms_iou``,
        IoU-guided NMS runs within each label, and the result's ``indexes`` give the kept boxes.
        """
        plan = make_refine_plan(RefineOptions.parse(options), self.catalog)
        boxes, scores, labels = input_boxes.validate_input_boxes(boxes, scores, labels)
        request = self._make_request(image, channels, is_cancelled)
        return refine_boxes(request, plan, boxes, scores, labels)

    @document_options(EdgeOptions, max_side=EDGE_MAP_SIDE)
    def edges(
        self,
        image: ImageSource,
        *,
        channels: Channels = "rgb",
        is_cancelled: CancellationCheck | None = None,
        **options: Unpack[EdgeKeywords],
    ) -> tuple[Floats, Floats]:
        """Thinned edge magnitudes from 0 to 1, and the angle of their normals in [0, pi).

        The maps have the image's size, unless it is over ``max_side`` (here 4096 by default).
        """
        parsed = EdgeOptions.parse({"max_side": EDGE_MAP_SIDE, **options})
        plan = EdgePlan(parsed.edges, parsed.sharpen, parsed.multiscale)
        request = self._make_request(image, channels, is_cancelled)
        return compute_edge_maps(request, plan, parsed.max_side, parsed.exif)

    def resolve_options[T: RefineOptions](self, options: T) -> T:
        """The options that a request would use, with every default filled in."""
        return resolve_options(options, self.catalog)

    def make_plan(self, options: Options, strategies: Strategies | None = None) -> Plan:
        """Check and resolve the options once, for any number of calls of ``run_plan``."""
        return make_plan(options, self.catalog, strategies)

    def run_plan(
        self,
        image: ImageSource,
        plan: Plan,
        *,
        channels: Channels = "rgb",
        is_cancelled: CancellationCheck | None = None,
        threads: int | None = None,
    ) -> Proposals:
        """What ``propose`` gives for the options of ``plan``."""
        return propose_boxes(self._make_request(image, channels, is_cancelled, threads), plan)

    def info(self) -> dict[str, Any]:
        """The version, the device, each model's SHA-256, and the largest file that is taken."""
        return {
            "version": _VERSION,
            "device": self.device,
            "refiners": self.catalog.refiners,
            "embedding_refiners": self.catalog.embedding_refiners,
            "models": {name: model.digest for name, model in self.catalog.stored.items()},
            "max_bytes": self.limits.max_bytes,
        }

    def describe_options(self, options: Options) -> dict[str, Any]:
        """What decides the boxes: the version, the options, and the hashes of the models used."""
        plan = self.make_plan(options)
        detector = plan.edges.detector if plan.edges else None
        if detector == "network" and plan.refiner:
            refiner = self.catalog.get_refiner(plan.refiner)
            detector = None if self.catalog.uses_edge_head(refiner) else detector
        names = filter(None, (detector, plan.refiner))
        return {
            "version": _VERSION,
            "options": plan.used_options,
            "models": {name: self.catalog.stored[name].digest for name in names},
        }

    def warm_up(self, refiners: Iterable[str] | None = None) -> None:
        """Load the edge models and these refiners, by default all.

        On CUDA, also build the cuDNN plans for every image that default options give.
        """
        self.catalog.get_forest()
        self.catalog.get_edge_network()
        for name in self.catalog.refiners if refiners is None else refiners:
            tuning = self.catalog.get_tuning(name)
            self.catalog.stored[name].check()
            max_side = min(tuning.max_side, isqrt(MAX_VIEW_PIXELS))
            sides = [min(side, max_side) for side in NETWORK_SIDES]
            sides += *range(NETWORK_SIDES[-1], max_side, SIZE_MULTIPLE), max_side
            for with_embeddings in {False, name in self.catalog.embedding_refiners}:
                refiner = self.catalog.get_refiner(name, with_embeddings)
                graphs = list_graphs(self.catalog, refiner, with_edges=True)
                self.runtime.warm_up(graphs, [*sides, tuning.tile or max_side])
            self.propose(np.zeros((SIZE_MULTIPLE, NETWORK_SIDES[0], 3), np.uint8), refiner=name)

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments | asdict(self.limits)

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Proposer.__init__(self, **arguments)

    def _make_request(
        self,
        image: ImageSource,
        channels: Channels,
        is_cancelled: CancellationCheck | None,
        threads: int | None = None,
    ) -> Request:
        if self._is_cuda_context_lost:
            raise DeviceError("CUDA does not work in a forked process; start workers with 'spawn'")
        threads = threads or self.threads
        catalog = self.catalog if threads > 1 else self._worker_catalog
        return Request(
            image, channels, self.limits, catalog, self._worker_catalog, threads, is_cancelled
        )

    def _create_worker_catalog(self) -> Catalog:
        """Work that is spread over a thread pool needs single-threaded sessions."""
        is_multithreaded = self.device == "cpu" and self.threads > 1
        return self.catalog.with_runtime(Runtime("cpu", 1)) if is_multithreaded else self.catalog

    def _reset_after_fork(self) -> None:
        """A forked child lacks the threads of its parent's sessions, and its CUDA context."""
        # Leak those sessions: their destructor would wait for the missing threads, even at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self.catalog, self._worker_catalog)))
        self._is_cuda_context_lost = self._arguments["device"] == "cuda"
        self.device = "cpu"
        self.catalog = self.catalog.with_runtime(Runtime(self.device, self.threads))
        self._worker_catalog = self._create_worker_catalog()


_proposers: weakref.WeakSet[Proposer] = weakref.WeakSet()


def _reset_proposers_after_fork() -> None:
    for proposer in _proposers:
        proposer._reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_proposers_after_fork)
