"""Prometheus metrics. No label takes a value that a caller can choose freely."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from afterpull_policies.evidence.totals import Totals

if TYPE_CHECKING:
    from ..storage.tallies import Tallies

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
LABELLED_ARMS = 50

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_SIZES = (1, 2, 5, 10, 25, 50, 100, 250, 1000)


class Metrics:
    """What this worker counts. With several workers, the counts meet in files of a shared folder."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self.requests = Histogram(
            "afterpull_request_seconds",
            "Requests and their latency",
            ["route", "code"],
            registry=registry,
            buckets=_SECONDS,
        )
        feedback = Counter(
            "afterpull_feedback", "Feedback by result; closed is a late reward", ["kind", "result"], registry=registry
        )
        self.feedback = cache(feedback.labels)
        self.batch_size = Histogram(
            "afterpull_batch_size", "Items in a batch request", ["route"], registry=registry, buckets=_SIZES
        )
        self.group_size = Histogram(
            "afterpull_group_size", "Pulls and feedback items in a group commit", registry=registry, buckets=_SIZES
        )
        self.store_errors = Counter("afterpull_store_errors", "Failed or timed-out store calls", registry=registry)

    def render(self, experiments: "list[Tallies] | None") -> bytes:
        """`experiments` is None when the store could not be read."""
        workers = self._registry
        if SHARED_FOLDER in os.environ:
            workers = CollectorRegistry()
            MultiProcessCollector(workers)  # type: ignore[no-untyped-call]
        return generate_latest(workers) + generate_latest(_Stored(experiments))


class _Stored(Collector):
    """Figures read from the store: the same on every replica, so take their `max`, not their `sum`."""

    def __init__(self, experiments: "list[Tallies] | None") -> None:
        self._experiments = experiments

    def collect(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("afterpull_store_up", "Whether the store answered", value=self._experiments is not None)
        labels = ["experiment", "arm"]
        pulls = CounterMetricFamily("afterpull_pulls", "Pulls served", labels=labels)
        pending = GaugeMetricFamily("afterpull_pending_pulls", "Open pulls with no long reward", labels=labels)
        for tallies in self._experiments or ():
            totals = Totals(*tallies.totals[:, 0])
            for arm, slots in _labelled(tallies):
                pulls.add_metric([tallies.experiment.name, arm], totals.served[slots].sum())
                pending.add_metric([tallies.experiment.name, arm], totals.pending[slots].sum())
        yield from (pulls, pending)


def _labelled(tallies: "Tallies") -> Iterator[tuple[str, list[int]]]:
    """The first live arms by name; the rest, and removed ones, share the empty name."""
    others = dict(tallies.experiment.slot_of)
    for arm in tallies.experiment.definition.arms[:LABELLED_ARMS]:
        yield arm, [others.pop(arm)]
    if others:
        yield "", list(others.values())
