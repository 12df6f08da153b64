"""Regret in worlds with drift, contexts or slates: `python -m studies.traffic drift|context|slates [FILE ...]`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from afterpull.offline import Simulation, simulate
from afterpull.offline.simulating import environment_of

from .markdown import print_table
from .parallel import in_parallel

DATA = Path(__file__).with_name("data")
DRIFT = ("leader-fades", "loser-rises", "checkout-breaks", "sale-ends", "seasons", "wandering")
CONTEXT = ("segments", "context-useless", "bait-by-segment", "only-sales-differ", "interaction", "numbers")
SLATES = ("carousel", "carousel-bait")
BASELINES = ("wait", "delay-only")
RUNS, CONTEXT_RUNS, SEED = 20, 3, 1


def world_at(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


def built_in(*names: str) -> dict[str, dict[str, Any]]:
    return {name: world_at(DATA / f"{name}.json") for name in names}


def segments_with_drift() -> dict[str, Any]:
    """Halfway through `segments`, the two arms that most visitors should get lose half of their appeal."""
    world = world_at(DATA / "segments.json")
    weights = [segment["weight"] for segment in world["contexts"]]
    values = environment_of(world).chances(np.zeros(len(weights), int), np.arange(len(weights)))[:, 1]
    favourites = np.bincount(values.argmax(axis=1), weights, values.shape[1]).argsort()[-2:]
    factors = [0.5 if arm in favourites else 1.0 for arm in range(values.shape[1])]
    return world | {"drift": [{"round": world["rounds"] // 2, "short": factors, "long": factors}]}


def hundred_arms() -> dict[str, Any]:
    """Arms differ by a quarter overall, and by more on each of three devices. Ten countries do not matter."""
    rng, world = np.random.default_rng(0), world_at(DATA / "segments.json")
    shorts, by_device = 0.05 * rng.lognormal(0, 0.25, 100), rng.lognormal(0, 0.4, (3, 100)).tolist()
    arms = [world["arms"][0] | {"name": str(at), "short": it, "long": it / 5} for at, it in enumerate(shorts.tolist())]
    contexts = [
        {"context": {"device": str(device), "country": str(country)}, "short": factors, "long": factors}
        for device, factors in enumerate(by_device)
        for country in range(10)
    ]
    return world | {"arms": arms, "contexts": contexts}


def shown(result: Simulation) -> str:
    return f"{result.regret:,.0f} ± {result.interval[1] - result.regret:,.0f}"


def against_baselines(world: dict[str, Any]) -> list[str]:
    return list(map(shown, simulate(world, ["thompson", *BASELINES], runs=RUNS, seed=SEED).values()))


def against_vowpal_wabbit(world: dict[str, Any]) -> list[str]:
    from . import vowpal  # here, so that the other tables need no more than afterpull

    ours = simulate(world, ["thompson"], runs=CONTEXT_RUNS, seed=SEED)["thompson"]
    # The data sets of real contexts name their features x0, x1 and so on, and there less exploration may pay.
    scales = (100, 10) if "x0" in world["contexts"][0]["context"] else (100,)
    theirs = min(vowpal.regret(environment_of(world), scale) for scale in scales)
    blind = world | {"contexts": [segment | {"context": {}} for segment in world["contexts"]]}
    without = simulate(blind, ["thompson"], runs=RUNS // 2, seed=SEED)["thompson"]
    return [f"{ours.regret:,.0f}", f"{without.regret:,.0f}", f"{theirs:,.0f}"]


if __name__ == "__main__":
    family, worlds = sys.argv[1], {Path(path).stem: world_at(Path(path)) for path in sys.argv[2:]}
    if family == "context":
        worlds |= {"100 arms": hundred_arms(), **built_in(*CONTEXT), "segments, with drift": segments_with_drift()}
        columns, measure = ["thompson", "without context", "Vowpal Wabbit"], against_vowpal_wabbit
    else:
        worlds |= built_in(*{"drift": DRIFT, "slates": SLATES}[family])
        columns, measure = ["thompson", *BASELINES], against_baselines
    found = in_parallel(measure, worlds.values())
    print_table(["world", *columns], ([name, *row] for name, row in zip(worlds, found, strict=True)))
