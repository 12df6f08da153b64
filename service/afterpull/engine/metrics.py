"""The Prometheus metrics that a worker counts. No label takes a value that a caller can choose freely."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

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

    def render(self) -> bytes:
        workers = self._registry
        if SHARED_FOLDER in os.environ:
            workers = CollectorRegistry()
            MultiProcessCollector(workers)  # type: ignore[no-untyped-call]
        return generate_latest(workers)


def adopt_orphaned_files() -> None:
    """Before `Metrics` is made. The counts go on from where they were, and restarts leave no more files behind."""
    if SHARED_FOLDER not in os.environ or os.name != "posix":
        return
    for file in Path(os.environ[SHARED_FOLDER]).glob("*_*.db"):
        kind, _, pid = file.stem.rpartition("_")
        own = file.with_stem(f"{kind}_{os.getpid()}")
        if not own.exists() and not _is_alive(int(pid)):
            with suppress(FileNotFoundError):  # another new worker was first
                file.rename(own)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
