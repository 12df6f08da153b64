"""Regret after an import, over a cold start's: `python -m studies.warm_start [PART OF A WORLD'S NAME]`.

Each log is one window's traffic under `uniform`, with all of its rewards. In a stale one, the best and the worst arm
have changed places. Where there are features, a stale one has all arms' names and features in the opposite order of
their worth.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from afterpull.offline.simulating import SCENARIOS, environment_of
from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.features import encode_features
from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.model.posterior import Posterior
from afterpull_policies.offline.catalog import CatalogScenario
from afterpull_policies.offline.catalog_simulator import CatalogSimulator
from afterpull_policies.offline.history import Column, Lesson, history_of, lesson_of
from afterpull_policies.offline.log import Log, LoggedCandidates, LoggedOffer
from afterpull_policies.offline.simulator import Simulator, learns_contexts, rules_of

from .catalog_worlds import catalog
from .markdown import print_table
from .parallel import in_parallel

RUNS, RUNS_SINGLY = 30, 3
_DATA = Path(__file__).with_name("data")


def subscriptions() -> dict[str, Any]:
    """The cheapest plan gets the most trials and the fewest renewals, which show only three weeks of ten later."""
    signals = [
        {"name": "short", "chance": [0.2, 0.15, 0.12], "delay": {"kind": "fixed", "rounds": 0}},
        {"name": "long", "after": "short", "chance": [0.15, 0.3, 0.5], "delay": {"kind": "fixed", "rounds": 21_000}},
    ]
    arms = [{"name": it} for it in ("cheap", "usual", "dear")]
    return {"rounds": 70_000, "window": 28_000, "unreported": "zero", "arms": arms, "signals": signals}


def nothing_early() -> dict[str, Any]:
    """There is no short reward, so for a tenth of the run nothing can show whether a log holds."""
    delay = {"kind": "lognormal", "median": 10_000, "sigma": 0.3}
    arms = [
        {"name": f"a{at}", "short": 0, "long": it, "delay": delay} for at, it in enumerate((0.02, 0.025, 0.03, 0.04))
    ]
    return {"rounds": 100_000, "window": 25_000, "unreported": "zero", "arms": arms}


def worlds() -> Iterator[tuple[str, dict[str, Any]]]:
    files = [*SCENARIOS.values(), _DATA / "funnels/cart-shows-bait.json"]
    yield from ((path.stem, json.loads(path.read_text("utf-8"))) for path in files)
    yield "subscriptions", subscriptions()
    yield "nothing early", nothing_early()
    yield "segments", json.loads((_DATA / "segments.json").read_text("utf-8"))
    yield "a catalogue", catalog(np.random.default_rng(0), arms=1_000, life=None, rounds=80_000)


def _window(world: Any) -> int:
    return round(world.window or world.rounds / 4)


def _of_arms(world: Any, runs: int) -> list[Lesson]:
    """The faithful log and the stale one, each with an axis of runs."""
    past = Simulator(world.model_copy(update={"rounds": _window(world)}), "uniform", runs, seed=1, table=True)
    list(past.stretches())
    past.round = world.rounds + _window(world)
    evidence = past.evidence()
    history = history_of(Posterior(evidence), dict.fromkeys(evidence.rules.names, True), evidence.rules)
    order, ends = np.arange(len(world.arms)), [world.values.argmax(), world.values.argmin()]
    order[ends] = ends[::-1]
    return [Lesson(history, None), Lesson({signal: it.of_arms(order) for signal, it in history.items()}, None)]


def _with_features(world: Any, seed: int) -> list[Lesson]:
    rng, rows, is_catalog = np.random.default_rng([seed, 7]), _window(world), isinstance(world, CatalogScenario)
    if is_catalog:
        visits = world.offers(0, rows, rng)
        chosen = rng.integers(world.candidates, size=(rows, 1))
        rewards, offers = world.pull_among(visits, chosen, rng), visits.candidates
    else:
        visits, chosen = world.visits(0, rows, rng), rng.integers(len(world.arms), size=(rows, 1))
        rewards, offers = world.pull_for(visits, 0, chosen, rng), [Candidates.plain(world.arm_names)] * rows
    rules, contexts = rules_of(world, 1, None), list(map(encode_features, visits.contexts))
    short, long, delay = (np.nan_to_num(it[:, 0], posinf=0) for it in rewards.as_posted(rules)[:3])
    columns, number = (
        {SHORT: Column(short, None), LONG: Column(long, delay)},
        {n: at for at, n in enumerate(world.arm_names)},
    )
    order = visits.values.argsort(axis=1)
    opposite = np.take_along_axis(order[:, ::-1], np.take_along_axis(order.argsort(axis=1), chosen, axis=1), axis=1)

    def lesson(shown: np.ndarray) -> Lesson:
        arm = np.array([number[offer.arms[at]] for offer, at in zip(offers, shown[:, 0].tolist(), strict=True)])
        logged = LoggedCandidates(True, lambda row: LoggedOffer(offers[row], None), ()) if is_catalog else None
        time, terms = np.arange(rows, dtype=float), {"unreported": "zero", "contexts": contexts, "candidates": logged}
        log = Log(world.arm_names, arm, np.ones(rows), time, short, long, delay, rows, **terms)
        return lesson_of(log, columns, rules, 2 * rows, is_catalog=is_catalog)

    return [lesson(chosen), lesson(opposite)]


def _regret(world: Any, runs: int, seed: int, imports: Sequence[Lesson]) -> float:
    if isinstance(world, CatalogScenario):
        ranking = CatalogSimulator(world, "thompson", seed, imports=imports)
        return sum(it.offers.regret(it.positions, ranking.slots).sum() for it in ranking.stretches())
    simulator = Simulator(world, "thompson", runs, seed, imports=imports)
    return sum(it.visits.regret(it.arms, simulator.slots).sum() for it in simulator.stretches()) / runs


def regrets(scenario: dict[str, Any], runs: int = RUNS) -> np.ndarray:
    """Cold, after the faithful log, and after the stale one."""
    world = environment_of(scenario)
    if isinstance(world, CatalogScenario) or learns_contexts(world, "thompson"):
        plays = [(1, seed, _with_features(world, seed)) for seed in range(min(runs, RUNS_SINGLY))]
    else:
        plays = [(runs, 0, _of_arms(world, runs))]
    found = [[_regret(world, count, seed, it) for it in ([], logs[:1], logs[1:])] for count, seed, logs in plays]
    return np.mean(found, axis=0)


if __name__ == "__main__":
    chosen = {name: world for name, world in worlds() if any(it in name for it in sys.argv[1:] or [""])}
    results = np.array(in_parallel(regrets, [*chosen.values()][::-1])[::-1])  # the slowest are last
    ratios = results[:, 1:] / results[:, :1]
    table = [
        [name, f"{it[0]:,.0f}", *(f"{one:.2f}" for one in it[1:] / it[0])]
        for name, it in zip(chosen, results, strict=True)
    ]
    table.append(["geometric mean", "", *(f"{geometric_mean(it):.2f}" for it in ratios.T)])
    print_table(["world", "regret from a cold start", "× that, after a faithful log", "after a stale log"], table)
