"""The claims of Sawwan and Wu's talk: `python -m studies.paper`. It gives no settings, so these are ours."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from afterpull.offline import Simulation, simulate

from .markdown import print_table
from .plots import draw_curves, panels
from .theorems import bounds, paper_world

POLICIES = ["ucb", "se", "pse"]
RUNS = 30
SWEEPS: dict[str, list[Any]] = {
    "rounds": [5_000, 20_000, 50_000, 100_000],
    "kappa": [0, 0.25, 0.5, 0.75, 1],
    "delay": [0, 500, 2_000, 5_000, 10_000],
    "lost": [0, 0.5, 0.8],
}
LABELS = {"rounds": "T", "kappa": "κ", "delay": "mean delay", "lost": "share lost"}


def plot(found: dict[tuple[str, Any], dict[str, Simulation]]) -> None:
    with panels(Path("docs/paper.png"), 1, 3) as (over_time, *swept):
        draw_curves(over_time, found["kappa", 0.5], "against time")
        for panel, setting in zip(swept, ("kappa", "delay"), strict=True):
            for policy in POLICIES:
                results = [found[setting, value][policy] for value in SWEEPS[setting]]
                reach = [result.interval[1] - result.regret for result in results]
                panel.errorbar(SWEEPS[setting], [result.regret for result in results], reach, marker=".")
            panel.set_title(f"against {LABELS[setting]}", fontsize=10)
            panel.set(xlabel=LABELS[setting], ylim=(0, None))


if __name__ == "__main__":
    worlds = {(setting, value): paper_world(**{setting: value}) for setting in SWEEPS for value in SWEEPS[setting]}
    distinct = list(dict.fromkeys(worlds.values()))
    with ProcessPoolExecutor() as pool:
        simulated = pool.map(partial(simulate, policies=POLICIES, runs=RUNS, exact=True), distinct)
        by_world = dict(zip(distinct, simulated, strict=True))
    rows = (
        [
            f"{LABELS[setting]} = {value:,}",
            *(f"{figure:,.0f}" for figure in (*(it.regret for it in by_world[world].values()), *bounds(world))),
        ]
        for (setting, value), world in worlds.items()
    )
    print_table(["setting", *POLICIES, "SE bound 1", "SE bound 2", "PSE bound"], rows)
    plot({key: by_world[world] for key, world in worlds.items()})
