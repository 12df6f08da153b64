"""Regret in the ten built-in scenarios: `python -m studies.scenarios [POLICY ...]`.

With no policies named it compares `thompson` with the baselines, and redraws the README's plot.
"""

import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from afterpull.offline import Simulation, simulate
from afterpull.offline.simulating import SCENARIOS

from .markdown import print_table
from .plots import draw_curves, panels

HEADLINE = ["thompson", "wait", "eager", "short-only"]
PLOTTED = {
    "ad-funnel": "clicks predict purchases",
    "clickbait": "the most clicked ads do not sell",
    "misleading-short": "more clicks, fewer purchases",
}


def compare(policies: Sequence[str], runs: int) -> dict[str, dict[str, Simulation]]:
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(simulate, policies=policies, runs=runs, exact=True), SCENARIOS)
        return dict(zip(SCENARIOS, results, strict=True))


def plot(results: Mapping[str, Mapping[str, Simulation]]) -> None:
    with panels(Path("docs/regret.png"), 1, len(PLOTTED)) as axes:
        for panel, (name, story) in zip(axes, PLOTTED.items(), strict=True):
            draw_curves(panel, results[name], f"{name}: {story}")
            panel.set_ylim(0, 1.6 * max(results[name][policy].regret for policy in ("wait", "eager")))


if __name__ == "__main__":
    if sys.argv[1:]:
        found = compare(sys.argv[1:], runs=30)
        rows = ([name, *(f"{result.regret:.0f}" for result in one.values())] for name, one in found.items())
        print_table(["scenario", *sys.argv[1:]], rows)
    else:
        found = compare(HEADLINE, runs=100)
        ratios = {name: one["thompson"].regret / one["wait"].regret for name, one in found.items()}
        rows = (
            [
                name,
                *(f"{it.regret:.0f} ± {it.interval[1] - it.regret:.0f}" for it in one.values()),
                f"{ratios[name]:.2f}",
            ]
            for name, one in found.items()
        )
        print_table(["scenario", *HEADLINE, "thompson ÷ wait"], rows)
        print(f"\nGeometric mean of the ratios: {geometric_mean(ratios.values()):.3f}")
        plot(found)
