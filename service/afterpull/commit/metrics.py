"""The Prometheus metrics that a worker counts. No label takes a value that a caller can choose freely."""

import logging
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ..store.interface import StoreUnavailableError

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_SIZES = (1, 2, 5, 10, 25, 50, 100, 250, 1000)
_LOG_INTERVAL_SECONDS = 30
log = logging.getLogger("afterpull")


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
        self._store_errors = Counter("afterpull_store_errors", "Failed or timed-out store calls", registry=registry)
        self._upkeep_failures = Counter(
            "afterpull_upkeep_failures", "Background work that failed or timed out", registry=registry
        )
        self._logged_at: dict[str, float] = {}

    def store_failed(self, error: StoreUnavailableError) -> None:
        self._store_errors.inc()
        if self._is_news(str(error)):
            log.warning("A call to the store failed. %s", error.explained)

    def upkeep_failed(self, subject: str, reason: str) -> None:
        self._upkeep_failures.inc()
        if self._is_news(reason):
            log.warning("Upkeep of %s failed, and will be tried again. %s", subject, reason)

    def render(self) -> bytes:
        workers = self._registry
        if SHARED_FOLDER in os.environ:
            workers = CollectorRegistry()
            MultiProcessCollector(workers)  # type: ignore[no-untyped-call]
        return generate_latest(workers)

    def _is_news(self, reason: str) -> bool:
        """An outage fails thousands of calls for one reason, which is logged now and then."""
        now = time.monotonic()
        self._logged_at = {it: at for it, at in self._logged_at.items() if now - at < _LOG_INTERVAL_SECONDS}
        if is_news := reason not in self._logged_at:
            self._logged_at[reason] = now
        return is_news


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
