"""afterpull beside its previous release and its rivals: `python -m loadtest.speed [PART ...]`.

The parts are rates, latency, replicas, client and memory. It needs wrk, redis-server and the repository's history.
"""

import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

from afterpull.client import Client, Feedback
from studies.markdown import print_table

from . import servers
from .bench import SECONDS, Bench, Fields, Measure, five_features, selects, some_of
from .load import CONNECTIONS, KEY, latencies

ROUNDS = 3
_LATENCY_RUNS = 5
_PULLS_SIZED = 6_000

Case = Callable[[], AbstractContextManager[Measure]]


def beside(yardstick: Measure, case: Case, rounds: int = ROUNDS) -> tuple[float, list[float]]:
    """A case's median, and its ratio in each round to the yardstick just before and after it.

    A shared machine's speed can halve within a minute, so only neighbouring measurements can be compared.
    """
    with case() as measure:
        marks, found = [yardstick()], []
        for _ in range(rounds):
            found.append(measure())
            marks.append(yardstick())
    return median(found), [2 * rate / (marks[at] + marks[at + 1]) for at, rate in enumerate(found)]


def spread(ratios: list[float], digits: int = 2) -> str:
    return f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f} to {max(ratios):.{digits}f})"


def _funnel(client: Client, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Each reward is the first of its kind for an earlier pull."""
    earlier = iter([pull.pull_id for _ in range(6) for pull in client.select_batch(names[0], 1000)])
    for number, body in enumerate(selects(names)):
        yield "/select", body
        if number % 10 == 0:
            yield "/feedback/short", (reward := {"pull_id": next(earlier), "reward": 1})
        if number % 50 == 0:
            yield "/feedback/long", reward


def rates(bench: Bench) -> None:
    @contextmanager
    def selecting(fields: Fields = lambda rng: {}, path: str = "/select", **training: Any) -> Iterator[Measure]:
        with bench.trained(bench.service, **training) as names:
            yield partial(bench.rate, bench.service, path, selects(names, fields))

    @contextmanager
    def vowpal_wabbit() -> Iterator[Measure]:
        with bench.callable("loadtest.vowpal:app") as server:
            yield partial(bench.rate, server, "/", selects(["ads"], five_features))

    @contextmanager
    def two_workers() -> Iterator[Measure]:
        with bench.serving(bench.redis.url, "--workers", 2) as service, bench.trained(service) as names:
            yield partial(bench.rate, service, "/select", selects(names))

    @contextmanager
    def with_rewards() -> Iterator[Measure]:
        with bench.trained(bench.service) as names, Client(bench.service.url, key=KEY, timeout=60) as client:
            yield lambda: bench.mixed_rate(bench.service, _funnel(client, names))

    cases: dict[str, Case] = {
        "the bare callable": lambda: nullcontext(partial(bench.rate, bench.bare, "/", selects(["ads"]))),
        "Vowpal Wabbit, five features": vowpal_wabbit,
        "one experiment of 10 arms": selecting,
        "the same, with two workers": two_workers,
        "100 selects to 10 clicks to 2 purchases": with_rewards,
        "a context of five features": partial(selecting, five_features, context=five_features),
        "sticky, with 20,000 users": partial(
            selecting, lambda rng: {"unit": str(rng.randrange(20_000))}, sticky_seconds=600
        ),
        "attribution, with 20,000 users": partial(
            selecting, lambda rng: {"unit": str(rng.randrange(20_000))}, attribution="last_click"
        ),
        "spread over 100 experiments": partial(selecting, experiments=100, pulls=1_000),
        "spread over 1,000 experiments": partial(selecting, experiments=1000, pulls=200),
        "10 of 1,000 arms eligible": partial(selecting, some_of(1000, 10), arms=1000),
        "100 of 1,000 arms eligible": partial(selecting, some_of(1000, 100), arms=1000),
        "a slate of 4 from those 100": partial(selecting, some_of(1000, 100, slots=4), "/select/slate", arms=1000),
    }
    with bench.trained(bench.released) as theirs:
        yardstick = partial(bench.rate, bench.released, "/select", selects(theirs), 1)
        found = ((name, *beside(yardstick, case)) for name, case in cases.items())
        print_table(
            ["requests", "per second", "× the first release"],
            ([name, f"{rate:,.0f}", spread(it)] for name, rate, it in found),
        )


def latency(bench: Bench) -> None:
    """At half of each server's top rate. The later rows each take one cause of waiting away."""

    def percentiles(server: servers.WebServer, names: list[str], rate: float) -> list[str]:
        before = server.processor_seconds()
        runs = [latencies(server.port, "/select", selects(names), rate, SECONDS) for _ in range(_LATENCY_RUNS)]
        busy = (server.processor_seconds() - before) / (_LATENCY_RUNS * SECONDS)
        found = np.median([np.percentile(run, [50, 99]) for run in runs], axis=0)
        return [f"{rate:,.0f}", f"{busy:.0%}", *(f"{1000 * seconds:.1f}" for seconds in found)]

    def half_rate(server: servers.WebServer, names: list[str]) -> float:
        return bench.rate(server, "/select", selects(names)) / 2

    with bench.trained(bench.service) as names, bench.trained(bench.service, policy="uniform", prefix="even") as even:
        rows = [["the bare callable", *percentiles(bench.bare, names, half_rate(bench.bare, names))]]
        rows += [["select", *percentiles(bench.service, names, rate := half_rate(bench.service, names))]]
        bench.redis.client.config_set("appendfsync", "no")
        rows += [["select, if Redis does not sync", *percentiles(bench.service, names, rate)]]
        rows += [["the same under `uniform`, which refits nothing", *percentiles(bench.service, even, rate)]]
        bench.redis.client.config_set("appendfsync", "always")
        rows += [["select, at a tenth of its top rate", *percentiles(bench.service, names, rate / 5)]]
    print_table(["route", "requests per second", "processor busy", "p50, ms", "p99, ms"], rows)


def replicas(bench: Bench) -> None:
    """The yardstick is a worker on the same servers that waits for no replica."""

    def rows(count: int) -> Iterator[list[str]]:
        with (
            servers.replicated(
                bench.folder, *servers.DURABLE, "--auto-aof-rewrite-percentage", 0, replicas=count
            ) as it,
            bench.serving(it[0].url) as waiting,
            bench.serving(it[0].url, "--accept-data-loss") as hurried,
            bench.trained(waiting) as names,
        ):
            for connections in (CONNECTIONS, 1):
                ours, yardstick = (
                    partial(bench.rate, service, "/select", selects(names), connections=connections)
                    for service in (waiting, hurried)
                )
                rate, ratios = beside(yardstick, partial(nullcontext, ours), rounds=7)
                yield [str(count), str(connections), f"{rate:,.0f}", spread(ratios)]

    print_table(["replicas", "connections", "selects per second", "× not waiting"], chain(rows(1), rows(2)))


def client(bench: Bench) -> None:
    def microseconds(call: Callable[[], object], calls: int = 2_000) -> str:
        started = time.process_time()
        for _ in range(calls):
            call()
        return f"{(time.process_time() - started) / calls * 1e6:.0f}"

    with (
        bench.trained(bench.service, pulls=1_000) as names,
        Client(bench.service.url, key=KEY) as ours,
        httpx.Client(base_url=bench.service.url, headers={"authorization": f"Bearer {KEY}"}) as http,
    ):
        bodies = selects(names)
        rows = [["`Client.select`", microseconds(lambda: ours.select(names[0], unit="u17"))]]
        rows += [
            ["the same request by httpx alone", microseconds(lambda: http.post("/select", json=next(bodies)).json())]
        ]
    print_table(["call", "processor time in the caller, µs"], rows)


def memory(bench: Bench) -> None:
    redis, rng = bench.redis.client, random.Random(0)

    def used(prefix: str) -> float:
        keys = redis.scan_iter(f"afterpull:*}}:{prefix}*", 1000)
        return sum(redis.memory_usage(key, samples=0) for key in keys) / _PULLS_SIZED

    def sizes(
        fields: Fields = lambda rng: {}, rewarded: bool = False, event_id: str | None = None, **terms: Any
    ) -> list[str]:
        with (
            bench.trained(bench.service, pulls=0, **terms) as names,
            Client(bench.service.url, key=KEY, timeout=60) as client,
            httpx.Client(base_url=bench.service.url, headers={"authorization": f"Bearer {KEY}"}) as http,
        ):
            slots = fields(rng).get("slots")
            bodies = islice(selects(names, fields), _PULLS_SIZED // (slots or 1))
            answers = [http.post("/select/slate" if slots else "/select", json=body).json() for body in bodies]
            pull_ids = [pull["pull_id"] for answer in answers for pull in answer.get("pulls", [answer])] * rewarded
            client.feedback_batch(Feedback("short", pull_id, 1) for pull_id in pull_ids)
            client.feedback_batch(Feedback("long", pull_id, 0.5, event_id=event_id) for pull_id in pull_ids)
            return [f"{used(prefix):.0f}" for prefix in ("p:", "i:", "q:")]

    found = {
        "a unit and both rewards": sizes(rewarded=True),
        **{
            f"the same, with {some} of {arms:,} arms eligible": sizes(some_of(arms, some), rewarded=True, arms=arms)
            for some, arms in ((10, 24), (10, 25), (10, 100), (10, 1000), (100, 1000))
        },
        "both rewards, as an order that is found by its unit": sizes(
            rewarded=True, event_id="order-441100", attribution="last_click"
        ),
        "a new unit, sticky": sizes(sticky_seconds=600),
        "a unit and five features": sizes(five_features),
        "a unit, in a slate of 4": sizes(lambda rng: {"slots": 4}),
    }
    with (
        bench.trained(bench.service, pulls=0, attribution="last_click") as [name],
        Client(bench.service.url, key=KEY) as client,
    ):
        for _ in range(_PULLS_SIZED):
            client.long(reward=1, experiment=name, unit=uuid.uuid4(), event_id=uuid.uuid4())
        found["an order that found no pull, posted alone"] = ["0", f"{used('i:') + used('s:'):.0f}", "0"]
    print_table(["a pull with", "record", "unit index", "request_id"], ([name, *it] for name, it in found.items()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, latency, replicas, client, memory)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared)
