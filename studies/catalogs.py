"""Regret in catalogues: `python -m studies.catalogs`, or with scenario files. It needs the `bench` group."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

from afterpull.offline import simulate
from afterpull.offline.simulating import environment_of

from .catalog_worlds import built_in, without_features
from .markdown import print_table
from .parallel import in_parallel
from .traffic import world_at
from .vowpal import catalog_regret

RUNS, SEED = 2, 1
COLUMNS = ("thompson", "without features", "VW on clicks", "VW on sales", "top-score", "uniform")


def regret(task: tuple[dict[str, Any], str]) -> float:
    """`thompson` has `RUNS` runs, and each of the others has one."""
    world, column = task
    if column.startswith("VW"):
        return catalog_regret(environment_of(world), "short" if column.endswith("clicks") else "long", SEED)
    if column == "without features":
        return simulate(without_features(world), "thompson", runs=1, seed=SEED)["thompson"].regret
    if column == "top-score" and not world.get("score"):
        return np.nan
    return simulate(world, column, runs=RUNS if column == "thompson" else 1, seed=SEED)[column].regret


if __name__ == "__main__":
    worlds = {Path(it).stem: world_at(Path(it)) for it in sys.argv[1:]} or built_in()
    found = np.reshape(
        in_parallel(regret, [(it, column) for it in worlds.values() for column in COLUMNS]), (len(worlds), -1)
    )
    rows = [
        [name, *("" if np.isnan(it) else f"{it:,.0f}" for it in row)] for name, row in zip(worlds, found, strict=True)
    ]
    print_table(["world", *COLUMNS], rows)
    print(
        f"\nthompson ÷ the better Vowpal Wabbit, geometric mean: {gmean(found[:, 0] / found[:, 2:4].min(axis=1)):.2f}"
    )
