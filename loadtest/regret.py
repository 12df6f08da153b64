"""Regret over HTTP at full load, beside the simulator's: `python -m loadtest.regret [PART OF A LOAD'S NAME]`."""

import asyncio
import heapq
import random
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import orjson

from afterpull.client import Client
from afterpull.offline import simulate
from afterpull.offline.simulating import environment_of
from afterpull_policies.offline.catalog import CatalogScenario
from studies.catalog_worlds import catalog
from studies.markdown import print_table

from .bench import Bench, arm_names
from .load import CONNECTIONS, KEY, request_of

_MOST_SIMULATED, _LONG_RUN = 200, 10_000


class Round(NamedTuple):
    """A select, and what would follow each of its arms."""

    fields: dict[str, Any]
    arms: list[str]
    values: list[float]
    short: list[float]
    long: list[float]
    delay: list[float]


def ten_arms(rounds: int, tastes: int = 0) -> dict[str, Any]:
    """With `tastes`, each of that many kinds of visitor clicks twice as often on an arm of its own."""
    sales = {"kind": "lognormal", "median": rounds / 20, "sigma": 1}
    signals = [
        {"name": "short", "chance": np.linspace(0.1, 0.3, 10).tolist(), "delay": {"kind": "fixed", "rounds": 0}},
        {"name": "long", "after": "short", "chance": [0.3] * 10, "delay": sales},
    ]
    contexts = [
        {"context": {"kind": f"k{it}"}, "signals": {"short": (1.0 + (np.arange(10) == 4 + it)).tolist()}}
        for it in range(tastes)
    ]
    world = {"rounds": rounds, "window": 10 * rounds, "unreported": "zero", "signals": signals, "contexts": contexts}
    return world | {"arms": [{"name": it} for it in arm_names(10)]}


# Each has its world, its runs, and how many of them are served at once.
CASES: dict[str, tuple[dict[str, Any], int, int]] = {
    "one experiment at a time, 5,000 pulls": (ten_arms(5_000), 40, 1),
    "100 experiments, 1,500 pulls each": (ten_arms(1_500), 100, 100),
    "990 experiments, 100 pulls each": (ten_arms(100), 990, 990),
    "a context, 40,000 pulls": (ten_arms(40_000, tastes=5), 16, 1),
    "a catalogue, 60,000 pulls": (catalog(np.random.default_rng(0), arms=1_000, life=None, rounds=60_000), 2, 1),
}


def rounds_of(world: Any, rng: np.random.Generator) -> Iterator[Round]:
    if isinstance(world, CatalogScenario):
        offers = world.offers(0, world.rounds, rng)
        outcomes = world.pull_among(offers, np.tile(np.arange(world.candidates), (world.rounds, 1)), rng)
        contexts, values, offered = offers.contexts, offers.values, offers.candidates
    else:
        visits = world.visits(0, world.rounds, rng)
        outcomes = world.pull_for(visits, 0, np.tile(np.arange(len(world.arms)), (world.rounds, 1)), rng)
        contexts, values, offered = visits.contexts or [{}] * world.rounds, visits.values, [None] * world.rounds
    by_arm = (np.nan_to_num(it).reshape(values.shape).tolist() for it in (values, *outcomes[:3]))
    for context, candidates, *rest in zip(contexts, offered, *by_arm, strict=True):
        listed = candidates and [
            {"arm": arm, "features": it} for arm, it in zip(candidates.arms, candidates.features, strict=True)
        ]
        yield Round({"context": context, "candidates": listed}, candidates.arms if candidates else arm_names(10), *rest)


class Run:
    """Rewards are due after so many of its own rounds, however fast those are served."""

    def __init__(self, name: str, rounds: Iterator[Round]) -> None:
        self.name, self.regret, self.left = name, 0.0, list(rounds)[::-1]
        self._rounds, self._due = 0, list[tuple[float, str, str]]()

    async def step(self, line: "Line") -> None:
        if self._due and self._due[0][0] <= self._rounds:
            _, kind, pull_id = heapq.heappop(self._due)
            await line.post(f"/feedback/{kind}", {"pull_id": pull_id, "reward": 1})
            return
        asked, number, self._rounds = self.left.pop(), self._rounds, self._rounds + 1
        ids = {"experiment": self.name, "request_id": uuid.uuid4().hex, "unit": uuid.uuid4().hex}
        pull = await line.post("/select", ids | asked.fields)
        at = asked.arms.index(pull["arm"])
        self.regret += max(asked.values) - asked.values[at]
        for kind, reward, delay in (("short", asked.short[at], 0), ("long", asked.long[at], asked.delay[at])):
            if reward:
                heapq.heappush(self._due, (number + delay, kind, pull["pull_id"]))


class Line(NamedTuple):
    """One connection. httpx would be slower than the service."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def post(self, path: str, body: object) -> Any:
        self.writer.write(request_of(path, body))
        head = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readuntil(b"}")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"A request to {path} failed: {answer!r}")
        return orjson.loads(answer)


async def serve_together(port: int, runs: list[Run]) -> None:
    async def connection() -> None:
        line = Line(*await asyncio.open_connection("127.0.0.1", port))
        while runs:
            if (run := random.choice(runs)).left:
                await run.step(line)
            else:
                runs.remove(run)
        line.writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))


def row(bench: Bench, world: dict[str, Any], count: int, at_once: int) -> list[str]:
    environment, rng, regrets, seconds = environment_of(world), np.random.default_rng(1), [], 0.0
    terms = {"catalog": True} if isinstance(environment, CatalogScenario) else {"arms": arm_names(10)}
    with Client(bench.service.url, key=KEY, timeout=60) as client:
        for _ in range(count // at_once):
            runs = [Run(uuid.uuid4().hex, rounds_of(environment, rng)) for _ in range(at_once)]
            for run in runs:
                client.put_experiment(run.name, **terms)
            started = perf_counter()
            asyncio.run(serve_together(bench.service.port, list(runs)))
            seconds += perf_counter() - started
            for run in runs:
                regrets.append(run.regret)
                client.delete_experiment(run.name)
    simulated = simulate(
        world, "thompson", runs=min(count if world["rounds"] > _LONG_RUN else 5 * count, _MOST_SIMULATED)
    )
    found = np.array(regrets), simulated["thompson"].regret_by_run
    shown = (f"{it.mean():,.1f} ± {it.std(ddof=1) / len(it) ** 0.5:.1f}" for it in found)
    return [str(count), f"{count * world['rounds'] / seconds:,.0f}", *shown, f"{found[0].mean() / found[1].mean():.2f}"]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        heads = ["load", "runs", "selects per second", "regret over HTTP", "in the simulator", "ratio"]
        print_table(heads, ([name, *row(shared, *CASES[name])] for name in CASES if "".join(sys.argv[1:]) in name))
