"""`thompson` against `wait` in random scenarios: `python -m studies.robustness [SEED]`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean
from typing import Any

from afterpull.offline import simulate

from .markdown import print_table
from .worlds import ARMS, DELAYS, LINKS, varied_worlds

WORLDS, RUNS = 90, 20


def regrets(world: dict[str, Any]) -> list[float]:
    return [result.regret for result in simulate(world, ["thompson", "wait", "uniform"], runs=RUNS).values()]


if __name__ == "__main__":
    labels, worlds = zip(*varied_worlds(WORLDS, int(sys.argv[1]) if sys.argv[1:] else 0), strict=True)
    with ProcessPoolExecutor() as pool:
        found = list(zip(labels, pool.map(regrets, worlds), strict=True))
    families = {"all": "", "revenue": "revenue"} | {f"{link} link": f" {link} link" for link in LINKS}
    families |= {f"delay {delay}": f"delay {delay}" for delay in DELAYS} | {
        f"{arms} arms": f" {arms} arms" for arms in ARMS
    }
    rows = []
    for family, mark in families.items():
        ratios = [ours / wait for label, (ours, wait, _) in found if mark in f" {label}"]
        rows.append(
            [family, len(ratios), f"{geometric_mean(ratios):.2f}", sum(it > 1 for it in ratios), f"{max(ratios):.2f}"]
        )
    print_table(["family", "scenarios", "thompson ÷ wait", "lost", "worst"], rows)
    worst = sorted(found, key=lambda it: it[1][1] / it[1][0])[:8]
    print_table(
        ["worst cases", "thompson", "wait", "uniform"], ([label, *(f"{it:.3g}" for it in one)] for label, one in worst)
    )
