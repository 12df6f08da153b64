"""Regret in the ten built-in scenarios: `python -m studies.scenarios [POLICY ...]`.

With no policies named it compares `thompson` with the baselines, and redraws the README's plot.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from afterpull.offline import Simulation, simulate
from afterpull.offline.simulating import SCENARIOS

from .calibration import DAY
from .markdown import print_table
from .parallel import in_parallel
from .plots import draw_curves, panels
from .traffic import shown

HEADLINE = ["thompson", "wait", "eager", "short-only", "delay-only"]
RUNS = 60
UPLOADED = ("ad-funnel", "clickbait")
PLOTTED = {
    "ad-funnel": "clicks predict purchases",
    "clickbait": "the most clicked ads do not sell",
    "misleading-short": "more clicks, fewer purchases",
}


def compare(policies: Sequence[str], runs: int) -> dict[str, dict[str, Simulation]]:
    return dict(zip(SCENARIOS, in_parallel(simulate, SCENARIOS, policies=policies, runs=runs, exact=True), strict=True))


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
        found = compare(HEADLINE, RUNS)
        regrets = np.array([[result.regret for result in one.values()] for one in found.values()])
        ratios = regrets[:, :1] / np.column_stack([regrets[:, 1:], regrets[:, 1:].min(axis=1)])
        rows = [
            [name, *map(shown, one.values()), f"{it[-1]:.2f}"]
            for (name, one), it in zip(found.items(), ratios, strict=True)
        ]
        rows.append(["thompson ÷ that, geometric mean", "", *(f"{geometric_mean(column):.2f}" for column in ratios.T)])
        print_table(["scenario", *HEADLINE, "thompson ÷ the best baseline"], rows)
        plot(found)
        uploaded = in_parallel(simulate, UPLOADED, policies=["thompson"], runs=RUNS, upload_every=DAY)
        for name, result in zip(UPLOADED, uploaded, strict=True):
            print(f"{name}, with uploads every {DAY:,} rounds: {shown(result['thompson'])}")
