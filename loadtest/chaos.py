"""Faults under load, then an audit: `python -m loadtest.chaos STORE`. Linux only."""

import argparse
import sys
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .faults import SETTINGS, Setting, on_sqlite
from .workload import Workload

FAULTS_PER_PROGRESS_LINE = 25


class Endured(NamedTuple):
    workload: Workload
    seconds_to_resume: Sequence[float]  # from each promotion until every experiment selects on every replica


def endure(setting: Setting, faults: int, operations: int, experiments: int, window: float) -> Endured:
    urls, names, resumed = [it.url for it in setting.replicas], [f"ads{it}" for it in range(experiments)], []
    with Workload(urls, names, window) as workload:
        for number, fault in enumerate(islice(cycle([workload.add_a_shard, *setting.faults]), faults), 1):
            workload.run_until(operations * number // faults)
            if restore := fault():
                promoted = time.monotonic()
                workload.select_everywhere()
                resumed.append(time.monotonic() - promoted)
                restore()
            if number % FAULTS_PER_PROGRESS_LINE == 0:
                print(f"{time.strftime('%X')} {number} faults, {workload.operations:,} operations", file=sys.stderr)
        workload.run_until(0)
    workload.check_nothing_is_lost_or_doubled()
    workload.check_nothing_is_half_done()
    workload.check_the_export_missed_nothing()
    return Endured(workload, resumed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=SETTINGS)
    parser.add_argument("--small-disk", type=Path, help="a small file system of its own, which SQLite's run will fill")
    parser.add_argument("--operations", type=int, default=1_000_000, help="pulls and feedback items")
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--experiments", type=int, default=12)
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with on_sqlite(folder, asked.small_disk) if asked.small_disk else SETTINGS[asked.store](folder) as running:
            done, seconds = endure(running, asked.faults, asked.operations, asked.experiments, window=30)
    print(f"{done.operations:,} operations in {done.requests:,} requests, {asked.faults} faults,", end=" ")
    print(f"{done.retries:,} retries: the ledgers match.")
    if seconds:
        print(f"{len(seconds)} failovers; seconds to resume:", *(f"{it:.1f}" for it in sorted(seconds)))
