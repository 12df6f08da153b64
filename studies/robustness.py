"""`thompson` against the best baseline in random scenarios: `python -m studies.robustness [SEED]`."""

import sys
from statistics import geometric_mean
from typing import Any

from afterpull.offline import simulate

from .markdown import print_table
from .parallel import in_parallel
from .worlds import ARMS, CHANGES, DELAYS, LINKS, drifting_worlds, varied_worlds

WORLDS, DRIFTING_WORLDS, RUNS = 42, 10, 4
BASELINES = ["wait", "eager", "short-only", "delay-only"]


def regrets(world: dict[str, Any]) -> dict[str, float]:
    return {name: result.regret for name, result in simulate(world, ["thompson", *BASELINES], runs=RUNS).items()}


def row(family: str, found: list[dict[str, float]]) -> list[object]:
    to_best = [it["thompson"] / min(it[name] for name in BASELINES) for it in found]
    to_each = (f"{geometric_mean(it['thompson'] / it[name] for it in found):.2f}" for name in BASELINES)
    worst = max(it["thompson"] / it["wait"] for it in found)
    return [family, len(found), *to_each, f"{geometric_mean(to_best):.2f}", f"{worst:.1f}"]


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    labels, worlds = zip(*varied_worlds(WORLDS, seed), *drifting_worlds(DRIFTING_WORLDS, seed), strict=True)
    results = [(f" {label}", it) for label, it in zip(labels, in_parallel(regrets, worlds), strict=True)]
    steady, drifting = results[:WORLDS], results[WORLDS:]
    marks = [
        "",
        "revenue",
        *(f"{link} link" for link in LINKS),
        *(f"delay {it}" for it in DELAYS[3:5] + DELAYS[6:]),
        *(f"{it} arms" for it in ARMS[::5]),
    ]
    families = {f"steady, {mark or 'all'}": [it for label, it in steady if f" {mark}" in label] for mark in marks}
    families |= {
        f"drifting, {mark or 'all'}": [it for label, it in drifting if mark in label] for mark in ("", *CHANGES)
    }
    columns = ["family", "scenarios", *(f"÷ {name}" for name in BASELINES), "÷ the best of them", "worst ÷ wait"]
    print_table(columns, (row(family, found) for family, found in families.items() if found))
