"""`simulate` and `replay` beside a loop over River's UCB: `python -m loadtest.offline_speed [POLICY ...]`."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from river import bandit

from afterpull.offline import replay, simulate
from afterpull_policies.decide.registry import POLICIES
from studies.markdown import print_table

MEANS = np.linspace(0.3, 0.6, 10)
RUNS, ROUNDS, DELAY = 100, 20_000, 2_000
COLUMNS = {name: name for name in ("arm", "short", "long", "delay", "propensity")}
SCENARIO = {
    "rounds": ROUNDS,
    "kappa": 0.5,
    "arms": [
        {"name": str(arm), "short": mean, "long": mean, "delay": {"kind": "lognormal", "median": DELAY, "sigma": 1}}
        for arm, mean in enumerate(MEANS.tolist())
    ],
}


def river_rate(rounds: int = 50_000) -> float:
    """The easiest case for it: one reward, no delay, and random numbers drawn beforehand."""
    policy, arms, means = bandit.UCB(delta=1, seed=0), list(range(len(MEANS))), MEANS.tolist()
    chances, started = np.random.default_rng(0).random(rounds).tolist(), time.perf_counter()
    for chance in chances:
        arm = policy.pull(arms)
        policy.update(arm, float(chance < means[arm]))
    return rounds / (time.perf_counter() - started)


def beside_river(work, size: int) -> list[str]:
    before, started = river_rate(), time.perf_counter()
    work()
    rate = size / (time.perf_counter() - started)
    return [f"{rate:,.0f}", f"{2 * rate / (before + river_rate()):.1f}"]


def write_log(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for part in range(rows // 1_000_000):
            arm = rng.integers(len(MEANS), size=1_000_000)
            rewards = {kind: (rng.random(len(arm)) < MEANS[arm]) * 1 for kind in ("short", "long")}
            delay = (DELAY * rng.lognormal(size=len(arm))).astype(int)
            frame = pl.DataFrame({"arm": arm, **rewards, "delay": delay, "propensity": 0.1})
            frame.write_csv(file, include_header=not part)
    return path


def command_cost(log: Path) -> list[str]:
    flags = [f"--{role}={column}" for role, column in COLUMNS.items()]
    command = [sys.executable, "-m", "afterpull", "replay", log, *flags, "--policy=thompson", "--policy=ucb", "--json"]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return [f"{time.perf_counter() - started:.1f}", f"{usage.ru_maxrss / 1024:,.0f}"]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        logs = {rows: write_log(Path(folder, f"{rows}.csv"), rows) for rows in (1_000_000,)}
        costs = ([f"{rows:,}", *command_cost(log)] for rows, log in logs.items())
        print_table(["rows, thompson and ucb", "seconds", "peak MB"], costs)
        print(f"\nRiver's UCB: {river_rate():,.0f} rounds per second.")
        rows = (
            [
                policy,
                *beside_river(partial(simulate, SCENARIO, [policy], runs=RUNS), RUNS * ROUNDS),
                beside_river(partial(simulate, SCENARIO, [policy], runs=1), ROUNDS)[1],
                *beside_river(partial(replay, logs[1_000_000], [policy], kappa=0.5, **COLUMNS), 1_000_000),
            ]
            for policy in sys.argv[1:] or POLICIES
        )
        print_table(
            [
                "policy",
                "simulate, rounds per second",
                "× River",
                "one run, × River",
                "replay, rows per second",
                "× River",
            ],
            rows,
        )
