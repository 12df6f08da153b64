"""The time and memory of an import, and what it does to selects: `python -m loadtest.importing [ROWS ...]`."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import polars as pl

from afterpull.client import Client
from studies.markdown import print_table

from .bench import Bench, arm_names
from .load import KEY

_YEAR, _PAUSE_SECONDS = 365 * 86_400, 0.02
_FEATURES = ("device", "country", "member", "age", "basket")


def write_log(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    arm, time = rng.integers(10, size=rows), np.sort(rng.integers(_YEAR, size=rows)) + 1_760_000_000
    click = rng.random(rows) < 0.05 + arm / 200
    sale = click & (rng.random(rows) < 0.2)
    columns = {"arm": np.array(arm_names(10))[arm], "click": 1 * click, "sale": 1 * sale, "time": time}
    features = rng.choice(list("abc"), rows), rng.choice(arm_names(20), rows), rng.random(rows) < 0.5
    features += rng.integers(18, 80, rows), rng.lognormal(3, 1, rows).round(2)
    delay = rng.lognormal(10, 1, rows).round()
    pl.DataFrame(columns | {"delay": delay} | dict(zip(_FEATURES, features, strict=True))).write_csv(path)


def row(bench: Bench, rows: int, features: int) -> list[str]:
    # In a process of its own, since a child's peak memory starts from its parent's.
    making = f"from loadtest.importing import *; write_log(Path(sys.argv[1]), {rows})"
    subprocess.run([sys.executable, "-c", making, log := bench.folder / "log.csv"], check=True)
    flags = ["--arm", "arm", "--short", "click", "--long", "sale", "--time", "time", "--delay", "delay"]
    flags += [f"--context={it}" for it in _FEATURES[:features]]
    with bench.trained(bench.service, pulls=1_000) as (name,), Client(bench.service.url, key=KEY, timeout=60) as client:
        command = [sys.executable, "-m", "afterpull", "import", name, log, *flags, "--url", bench.service.url]
        started, waits = perf_counter(), []
        process = subprocess.Popen(command, env=os.environ | {"AFTERPULL_KEY": KEY}, stdout=subprocess.DEVNULL)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            asked = perf_counter()
            client.select(name)
            waits.append(1000 * (perf_counter() - asked))
            sleep(_PAUSE_SECONDS)
        seconds = perf_counter() - started
        if client.stats(name)["imported"] != rows:
            raise RuntimeError("The import failed.")
    figures = rows, features, seconds, ended[2].ru_maxrss / 1024, np.median(waits), max(waits)
    return [f"{it:,.0f}" for it in figures]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared, sizes = Bench(Path(scratch), running), list(map(int, sys.argv[1:])) or [100_000, 1_000_000, 3_000_000]
        heads = ["rows", "features", "seconds", "the command's memory, MB", "median select, ms", "worst select, ms"]
        print_table(heads, (row(shared, rows, features) for features in (0, len(_FEATURES)) for rows in sizes))
