"""afterpull beside the bare callable and Vowpal Wabbit: `python -m loadtest.speed [PART ...]`.

The parts are rates, batches, latency, replicas, client and memory. It needs wrk and redis-server. With `--previous`,
the rates are also given against the latest release, from the repository's history.
"""

import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

from afterpull.client import Client, Feedback
from afterpull.schema import limits
from studies.markdown import print_table

from . import servers
from .bench import Bench, Fields, Measure, compared, five_features, selects, side_by_side, some_of
from .load import CONNECTIONS, KEY, latencies

_PREVIOUS, _WITH_CONTEXT = "--previous", "a context of five features"
_WARMING_REQUESTS = 5_000  # so that every experiment has had its first refit
_LATENCY_RUNS, _LATENCY_SECONDS = 9, 2
_CAMPAIGN_CONNECTIONS = 4
_PULLS_SIZED = 6_000

Case = Callable[[], AbstractContextManager[Measure]]


def _funnel(client: Client, names: list[str]) -> Iterator[tuple[str, Any]]:
    """Each reward is the first of its kind for an earlier pull."""
    earlier = [pull.pull_id for name in names * 4 for pull in client.select_batch(name, 1000 // len(names))]
    random.shuffle(earlier)
    for number, body in enumerate(selects(names)):
        yield "/select", body
        if number % 10 == 0:
            yield "/feedback/short", (reward := {"pull_id": earlier.pop(), "reward": 1})
        if number % 50 == 0:
            yield "/feedback/long", reward


def rates(bench: Bench) -> None:
    def selecting(fields: Fields = lambda rng: {}, path: str = "/select", **training: Any) -> Case:
        @contextmanager
        def case() -> Iterator[Measure]:
            with bench.trained(bench.service, **training) as names:
                yield partial(bench.rate, bench.service, path, selects(names, fields))

        return case

    @contextmanager
    def with_rewards(**training: Any) -> Iterator[Measure]:
        with bench.trained(bench.service, **training) as names, Client(bench.service.url, key=KEY) as client:
            yield lambda: bench.mixed_rate(bench.service, _funnel(client, names))

    @contextmanager
    def on_sqlite(**training: Any) -> Iterator[Measure]:
        store = f"sqlite:///{bench.folder}/{uuid.uuid4().hex}.db"
        with bench.serving(store) as service, bench.trained(service, **training) as names:
            yield partial(bench.rate, service, "/select", selects(names))

    def regulars(rng: random.Random) -> dict[str, Any]:
        return {"unit": str(rng.randrange(20_000))}

    hundred = {"experiments": 100, "pulls": 1_000}
    cases: dict[str, Case] = {
        "one experiment of 10 arms": selecting(),
        "the same, with 10 clicks and 2 sales per 100 selects": with_rewards,
        _WITH_CONTEXT: selecting(five_features, context=five_features),
        "sticky, with 20,000 users": selecting(regulars, sticky_seconds=600),
        "attribution, with 20,000 users": selecting(regulars, attribution="last_click"),
        "10 of 1,000 arms eligible": selecting(some_of(1000, 10), arms=1000),
        "a slate of 4, from 100 of those arms": selecting(some_of(1000, 100, slots=4), "/select/slate", arms=1000),
        "100 experiments": selecting(**hundred),
        "the same, with those clicks and sales": partial(with_rewards, **hundred),
        "990 young experiments": selecting(experiments=990, pulls=200),
        "one experiment, on SQLite": on_sqlite,
        "100 experiments, on SQLite": partial(on_sqlite, **hundred),
    }
    previous = [bench.previous] if _PREVIOUS in sys.argv else []
    rival = partial(bench.rate, bench.vowpal_wabbit, "/select", selects(["ads"], five_features))

    def row(name: str, case: Case) -> list[str]:
        with case() as measure:
            warmed = 0.0
            while warmed < _WARMING_REQUESTS:
                warmed += measure()
            found = side_by_side(measure, bench.bare_rate, *previous, *[rival] * (name == _WITH_CONTEXT))
        cells = [cell for at in range(1, found.shape[1]) for cell in compared(found, at)]
        return [name, f"{found[:, 0].mean():,.0f}", *cells, *[""] * 2 * (name != _WITH_CONTEXT)]

    yardsticks = "the bare callable", *["the latest release"] * len(previous), "Vowpal Wabbit"
    heads = ["requests", "per second", *(head for it in yardsticks for head in (it, "ratio"))]
    print_table(heads, (row(*it) for it in cases.items()))


def batches(bench: Bench) -> None:
    """Each row has a unit and a context. The yardstick is single selects with the same."""

    def bodies(names: list[str], *, has_row_ids: bool) -> Iterator[dict[str, Any]]:
        fields, rows = ["unit", "context", *["request_id"] * has_row_ids], selects(names, five_features)
        while True:
            requests = [{field: row[field] for field in fields} for row in islice(rows, limits.BATCH_SIZE)]
            yield {"experiment": names[0], "request_id": uuid.uuid4().hex, "requests": requests}

    def row(name: str, *, has_row_ids: bool) -> list[str]:
        def decisions() -> float:
            load = {"connections": _CAMPAIGN_CONNECTIONS, "most_per_second": 60}
            return limits.BATCH_SIZE * bench.rate(
                bench.service, "/select/batch", bodies(names, has_row_ids=has_row_ids), **load
            )

        with bench.trained(bench.service, context=five_features) as names:
            found = side_by_side(
                decisions, partial(bench.rate, bench.service, "/select", selects(names, five_features))
            )
        return [name, f"{found[:, 0].mean():,.0f}", *compared(found, 1)]

    cases = {"one `request_id`, as the client sends them": False, "a `request_id` in each row": True}
    heads = ["batches of 1,000 rows with", "decisions per second", "single selects", "ratio"]
    print_table(heads, (row(name, has_row_ids=it) for name, it in cases.items()))


def latency(bench: Bench) -> None:
    """At half of each server's top rate. The servers take turns."""

    def run(server: servers.WebServer, share: float) -> list[float]:
        rate, before = share * bench.rate(server, "/select", selects(names)), server.processor_seconds()
        found = latencies(server.port, "/select", selects(names), rate, _LATENCY_SECONDS)
        return [rate, (server.processor_seconds() - before) / _LATENCY_SECONDS, *1000 * np.percentile(found, [50, 99])]

    cases = {
        "the bare callable, at half": (bench.bare, 0.5),
        "a select, at half": (bench.service, 0.5),
        "a select, at a tenth": (bench.service, 0.1),
    }
    with bench.trained(bench.service) as names:
        medians = np.median([[run(*case) for case in cases.values()] for _ in range(_LATENCY_RUNS)], axis=0)
    print_table(
        ["load", "requests per second", "processor busy", "p50, ms", "p99, ms"],
        ([name, *map(format, it, (",.0f", ".0%", ".1f", ".1f"))] for name, it in zip(cases, medians, strict=True)),
    )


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
                found = side_by_side(ours, yardstick)
                yield [str(count), str(connections), f"{found[:, 0].mean():,.0f}", compared(found, 1)[1]]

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
    parts = {part.__name__: part for part in (rates, batches, latency, replicas, client, memory)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        for chosen in [it for it in sys.argv[1:] if it != _PREVIOUS] or parts:
            parts[chosen](shared)
