"""A quiet experiment's latency beside noisy ones, and a worker's memory: `python -m loadtest.isolation`. Linux only."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from afterpull.client import Client, Feedback
from studies.markdown import print_table

from .bench import Bench, arm_names, five_features
from .faults import children_of
from .load import KEY

SECONDS = 8
_PAUSE_SECONDS = 0.02
_WINDOW_SECONDS = 20


def beside(http: httpx.Client, noise: Callable[[], object]) -> list[str]:
    """Select from the quiet experiment, one request after another, for as long as the noise lasts."""
    waits, failed = [], 0
    with ThreadPoolExecutor(1) as pool:
        noisy = pool.submit(noise)
        while not noisy.done():
            started = time.perf_counter()
            failed += not http.post("/select", json={"experiment": "quiet"}).is_success
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(_PAUSE_SECONDS)
        noisy.result()
    return [str(len(waits)), str(failed), f"{np.median(waits):.0f}", f"{max(waits):.0f}"]


def again_and_again(call: Callable[[], httpx.Response]) -> Callable[[], None]:
    def noise() -> None:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            call().raise_for_status()

    return noise


def cases(bench: Bench, client: Client, http: httpx.Client) -> Iterator[tuple[str, Callable[[], object]]]:
    service = bench.service
    yield "nothing", lambda: time.sleep(SECONDS)
    with bench.trained(service, pulls=1_000) as [name]:
        flood = repeat({"experiment": name, "count": 1000}, 10)
        yield (
            "150 connections that send batches of 1,000",
            lambda: bench.rate(service, "/select/batch", flood, SECONDS, connections=150, floods=True),
        )
    with bench.trained(service, arms=1000, pulls=100_000) as [name]:
        yield "stats of 1,000 arms", again_and_again(lambda: http.get(f"/experiments/{name}/stats"))
        yield "export pages of 10,000 rows", again_and_again(lambda: http.get(f"/experiments/{name}/pulls?limit=10000"))
    with bench.trained(service, experiments=999, pulls=0) as names:
        items = [{"kind": "short", "pull_id": client.select(name).pull_id, "reward": 1} for name in names]
        yield (
            "batches over 999 experiments",
            again_and_again(lambda: http.post("/feedback/batch", json={"items": items})),
        )
    client.put_experiment(
        "overdue", arm_names(1000), policy="uniform", window_seconds=_WINDOW_SECONDS, retention_seconds=3600
    )
    end = time.monotonic() + _WINDOW_SECONDS
    while time.monotonic() < end:
        client.feedback_batch(Feedback("long", pull.pull_id, 1) for pull in client.select_batch("overdue", 1000))
    service.kill()
    time.sleep(_WINDOW_SECONDS + 1)
    service.start()
    yield "a start after a whole window down, with 1,000 arms", lambda: time.sleep(SECONDS)


def peak_megabytes(*pids: int) -> str:
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return f"{sum(int(status.split('VmHWM:')[1].split()[0]) for status in statuses) / 1024:.0f}"


def memory(bench: Bench) -> Iterator[list[str]]:
    service = bench.service
    for experiments, arms, pulls, context in (
        (0, 10, 0, None),
        (1000, 10, 600, None),
        (120, 1000, 600, None),
        (1, 10, 300_000, five_features),
        (1, 1000, 300_000, five_features),
    ):
        service.kill()
        service.start()
        with bench.trained(service, experiments, arms, pulls, context):
            name = f"{experiments:,} of {arms:,} arms" + ", with contexts" * bool(context)
            yield [
                name if experiments else "none",
                peak_megabytes(service.process.pid),
                peak_megabytes(*children_of(service)),
            ]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        ours = running.enter_context(Client(shared.service.url, key=KEY, timeout=60))
        headers = {"authorization": f"Bearer {KEY}"}
        plain = running.enter_context(httpx.Client(base_url=shared.service.url, headers=headers, timeout=60))
        ours.put_experiment("quiet", ["a", "b"])
        rows = ([name, *beside(plain, noise)] for name, noise in cases(shared, ours, plain))
        print_table(["beside", "selects", "failed", "median, ms", "worst, ms"], rows)
        for left in ("quiet", "overdue"):
            ours.delete_experiment(left)
        print_table(["experiments in use", "the worker, MB", "its fitting process, MB"], memory(shared))
