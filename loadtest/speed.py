"""afterpull beside an empty FastAPI route and a plain Redis bandit: `python -m loadtest.speed [PART ...]`.

The parts are rates, latency, backlog and memory. It needs wrk and redis-server, and takes about twenty minutes.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from afterpull.client import Feedback
from afterpull_policies.algorithms.catalog import POLICIES
from studies.markdown import print_table

from . import servers
from .bench import SECONDS, SELECT, Bench, Measure, make_pulls
from .load import latencies, top_rate

ROUNDS = 5

Case = Callable[[], AbstractContextManager[Measure]]


def beside(yardstick: Measure, cases: dict[str, Case]) -> dict[str, tuple[float, list[float]]]:
    """Each case's median, and its ratio in each round to the yardstick just before and after it.

    A shared machine's speed can halve within a minute, so only neighbouring measurements can be compared.
    """

    def once(case: Case) -> tuple[float, float]:
        with case() as measure:
            before, found = yardstick(), measure()
            return found, 2 * found / (before + yardstick())

    rounds = [{name: once(case) for name, case in cases.items()} for _ in range(ROUNDS)]
    return {name: (median(it[name][0] for it in rounds), [it[name][1] for it in rounds]) for name in cases}


def spread(ratios: list[float], digits: int = 2) -> str:
    return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def rates(bench: Bench) -> None:
    select, port = bench.selecting, bench.reference.port
    batches = partial(select, body=SELECT | {"count": 100})
    found = beside(
        partial(top_rate, port, "/empty", SELECT, 1),
        {
            "plain bandit (baseline)": lambda: nullcontext(partial(top_rate, port, "/select", SELECT, SECONDS)),
            **{f"select, {policy}": partial(select, policy=policy) for policy in POLICIES},
            "select, with request_id": partial(select, body=SELECT | {"request_id": "%s"}),
            "select, 1,000 arms": partial(select, arms=1000),
            "select, 1,000 arms, ucb": partial(select, arms=1000, policy="ucb"),
            "short feedback": partial(bench.rewarding, "short"),
            "long feedback": partial(bench.rewarding, "long"),
            "select, SQLite": partial(select, bench.embedded),
            "long feedback, SQLite": partial(bench.rewarding, "long", bench.embedded),
        },
    )
    baseline = median(found["plain bandit (baseline)"][1])
    rows = ([name, f"{rate:,.0f}", spread(it), f"{median(it) / baseline:.1f}"] for name, (rate, it) in found.items())
    print_table(["case", "a second", "× ceiling", "× baseline"], rows)
    rate, ratios = beside(partial(top_rate, bench.service.port, "/select", SELECT, SECONDS), {"": batches})[""]
    print(f"\nBatches of 100: {rate:,.0f} decisions a second, {spread(ratios, 1)} times single calls.")


def latency(bench: Bench) -> None:
    def at_half_rate(port: int, path: str) -> list[float]:
        rate = top_rate(port, path, SELECT, 1) / 2
        return [rate, *1000 * np.percentile(latencies(port, path, SELECT, rate, 2 * SECONDS), [50, 99])]

    routes = {"select": (bench.service.port, "/select"), "empty route": (bench.reference.port, "/empty")}
    with bench.experiment():
        rounds = np.array([[at_half_rate(*route) for route in routes.values()] for _ in range(3 * ROUNDS)])
    medians = zip(routes, np.median(rounds, axis=0), strict=True)
    rows = ([name, f"{rate:,.0f}", f"{p50:.1f}", f"{p99:.1f}"] for name, (rate, p50, p99) in medians)
    print_table(["route", "half its top rate", "p50, ms", "p99, ms"], rows)
    print(f"\nSelect's p99 is {spread((rounds[:, 0, 2] / rounds[:, 1, 2]).tolist(), 1)} times the empty route's.")


def backlog(bench: Bench) -> None:
    """The yardstick is a second service with a Redis of its own, which the million cannot slow.

    The policy is `ucb`: `thompson` thinks less often as pulls add up, and that would hide a loss.
    """

    @contextmanager
    def a_million(expiring: bool) -> Iterator[Measure]:
        life = 20 if expiring else 3600
        with bench.experiment(policy="ucb", window_seconds=life, retention_seconds=life):
            started = time.monotonic()
            make_pulls(bench.service, 1_000_000)
            seconds = max(SECONDS, round(time.monotonic() - started) + 1)
            if expiring:  # they expire as fast as they were made, and the measurement spans all of that
                time.sleep(max(started + life - SECONDS - time.monotonic(), 0))
            yield partial(top_rate, bench.service.port, "/select", SELECT, seconds)

    def a_thousand() -> float:
        with other.experiment(policy="ucb"):
            make_pulls(other.service, 1000)
            return top_rate(other.service.port, "/select", SELECT, SECONDS)

    with TemporaryDirectory() as folder, ExitStack() as stack:
        other = Bench(Path(folder), stack)
        found = beside(a_thousand, {"pending": partial(a_million, False), "expiring": partial(a_million, True)})
    rows = ([name, f"{rate:,.0f}", spread(ratios)] for name, (rate, ratios) in found.items())
    print_table(["a million pulls", "selects a second", "× with a thousand pending"], rows)


def memory(bench: Bench) -> None:
    def used() -> int:
        servers.wait_until(lambda: not bench.redis.client.info("memory")["lazyfree_pending_objects"], "Redis to free")
        info = bench.redis.client.info("memory")
        return int(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])

    def size(*kinds: str, event_id: str | None = None) -> float:
        with bench.experiment() as client:
            before = used()
            for _ in range(100):
                pull_ids = make_pulls(bench.service, 1000)
                for kind in kinds:
                    client.feedback_batch(Feedback(kind, pull_id, 1, event_id=event_id) for pull_id in pull_ids)
            return (used() - before) / 100_000

    def size_with_request_id() -> float:
        with bench.experiment() as client:
            before = used()
            top_rate(bench.service.port, "/select", SELECT | {"request_id": "%s"}, SECONDS, bench.request_ids())
            return (used() - before) / (client.stats("ads")["pulls"] - 5000)

    found = {
        "no reward": size(),
        "both rewards": size("short", "long"),
        "a long reward with a 32-character event_id": size("long", event_id="e" * 32),
        "no reward, a 32-character request_id": size_with_request_id(),
    }
    print_table(["a retained pull with", "bytes of Redis"], ([name, f"{it:.0f}"] for name, it in found.items()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, latency, backlog, memory)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared)
