"""A catalogue's time and memory, by the arms that it has had: `python -m loadtest.catalog [ARMS ...]`. Linux only."""

import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from afterpull.client import Client, Feedback, Pull
from afterpull.store.keys import ARM_SUMS, CONTEXT, FEATURE_MODEL, PAGE
from studies.markdown import print_table

from . import servers
from .bench import Bench, candidate, compared, five_features, selects, side_by_side, some_candidates
from .faults import children_of
from .isolation import clients_of, peak_megabytes

NAME = "items"
SIZES = (10_000, 100_000, 1_000_000)
_SLOTS = 50
_FEWER = {"most_per_second": 5_000}  # they take long to make
_LEAST_PULLS = 300_000
_COLUMNS = (
    *("arms ever", "in use", "selects per second", "the bare callable", "ratio", "Vowpal Wabbit", "ratio"),
    *("stats, ms", "a page of arms, ms"),
    *("a scrape, ms", "the worker, MB", "its fitting process, MB", "bytes per pull", "bytes per arm"),
)


def fill(client: Client, arms: int, rng: random.Random) -> None:
    """Slates that show every arm in turn, and again until there are `_LEAST_PULLS`."""
    shown: list[Pull] = []
    for first in range(0, max(arms, _LEAST_PULLS), _SLOTS):
        candidates = [candidate(number % arms, rng) for number in range(first, first + _SLOTS)]
        shown += client.select_slate(NAME, _SLOTS, candidates=candidates, unit=first, **five_features(rng))
        if len(shown) >= 5_000:
            clicked = [pull for pull in shown if rng.random() < 0.1]
            client.feedback_batch(Feedback("short", pull.pull_id, 1) for pull in clicked)
            client.feedback_batch(Feedback("long", pull.pull_id, 1) for pull in clicked[::5])
            shown.clear()
    filled = datetime.now(UTC)

    def is_fitted() -> bool:
        client.select(NAME, candidates=["item-0"])
        time.sleep(2)
        return bool(found := client.stats(NAME)["candidates"]) and datetime.fromisoformat(found["as_of"]) > filled

    servers.wait_until(is_fitted, "a fit to all the pulls", 300)


def milliseconds(call: Callable[[], object]) -> str:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return f"{1000 * np.median(times):,.0f}"


def row(bench: Bench, arms: int) -> list[str]:
    def page_bytes() -> int:
        return sum(redis.memory_usage(key, samples=0) for key in redis.scan_iter(f"*}}:{PAGE}*", 10_000))

    service, redis = bench.service, bench.redis.client
    service.kill()
    redis.flushall()
    service.start()
    with clients_of(service) as (client, http):
        client.put_experiment(NAME, catalog=True)
        fill(client, arms, random.Random(0))
        reads = (lambda: client.stats(NAME)), (lambda: client.arms(NAME, sort="lower")), (lambda: http.get("/metrics"))
        times, before, page_before = list(map(milliseconds, reads)), client.stats(NAME), page_bytes()
        (context,) = redis.keys(f"*}}:{CONTEXT}")
        of_arms = sum(redis.hstrlen(context, cell) for cell in (ARM_SUMS, FEATURE_MODEL))
        selecting = partial(bench.rate, path="/select", bodies=selects([NAME], some_candidates(arms)), **_FEWER)
        rates = side_by_side(partial(selecting, service), bench.bare_rate, partial(selecting, bench.vowpal_wabbit))
        per_pull = (page_bytes() - page_before) / (client.stats(NAME)["pulls"] - before["pulls"])
    in_use, peaks = (
        before["catalog"]["arms"],
        (peak_megabytes(service.process.pid), peak_megabytes(*children_of(service))),
    )
    speed = f"{rates[:, 0].mean():,.0f}", *compared(rates, 1), *compared(rates, 2)
    return [f"{arms:,}", f"{in_use:,}", *speed, *times, *peaks, f"{per_pull:.0f}", f"{of_arms / in_use:.0f}"]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        print_table(_COLUMNS, (row(shared, arms) for arms in map(int, sys.argv[1:] or SIZES)))
