"""Prometheus metrics."""

import os
from collections.abc import Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

# When it is set, prometheus-client keeps each process's values in files in that directory.
DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    """One server's metrics. With several workers, ``registry`` sums those of all of them."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        if DIRECTORY_VARIABLE in os.environ:
            self.registry = CollectorRegistry()
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=registry)
        requests = Counter(
            "boxscout_requests",
            "Finished requests, by outcome: ok, cancelled, or the kind of error.",
            ["protocol", "operation", "outcome"],
            registry=registry,
        )
        latency = Histogram(
            "boxscout_request_seconds",
            "From arrival to reply, for requests that succeeded.",
            ["protocol", "operation"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        stages = Histogram(
            "boxscout_stage_seconds",
            "Time in the queue and in each stage of the pipeline.",
            ["stage"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        # A label lookup costs more than the increment, so cache it.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        self._stages = cache(stages.labels)
        self.batch_size = Histogram(
            "boxscout_batch_size",
            "Images in one run of the networks.",
            buckets=(1, 2, 4, 8, 16),
            registry=registry,
        )
        self.queue_depth = Gauge(
            "boxscout_queue_depth",
            "Requests that wait for a thread.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        self.queue_bytes = Gauge(
            "boxscout_queue_bytes",
            "Bytes of uploads that are held.",
            registry=registry,
            multiprocess_mode="livesum",
        )

    def record_request(
        self,
        protocol: str,
        operation: str,
        outcome: str,
        seconds: float,
        stage_milliseconds: Mapping[str, float],
    ) -> None:
        """Count a finished request."""
        self._requests(protocol, operation, outcome).inc()
        if outcome == "ok":
            self._latency(protocol, operation).observe(seconds)
            for stage, milliseconds in stage_milliseconds.items():
                self._stages(stage).observe(milliseconds / 1000)
