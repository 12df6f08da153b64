"""Latency beside heavy work, and a worker's memory: `python -m loadtest.isolation [PART ...]`. Linux only."""

import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from afterpull.client import Client, Feedback
from studies.markdown import print_table

from . import servers
from .bench import Bench, arm_names, five_features
from .faults import children_of
from .load import KEY
from .wire import DISTANCE_SECONDS, Wire

SECONDS = 8
_PAUSE_SECONDS = 0.02
_WINDOW_SECONDS = 20
_LATENCY_COLUMNS = ("selects", "failed", "median, ms", "worst, ms")


def beside(http: httpx.Client, noise: Callable[[], object], experiment: str = "quiet") -> list[str]:
    """Select one request after another, for as long as the noise lasts."""
    waits, failed = [], 0
    with ThreadPoolExecutor(1) as pool:
        noisy = pool.submit(noise)
        while not noisy.done():
            started = time.perf_counter()
            failed += not http.post("/select", json={"experiment": experiment}).is_success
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


def order_cases(bench: Bench, url: str, client: Client) -> Iterator[tuple[str, Callable[[], object]]]:
    """All are in the experiment `shop`."""

    def reopen(**fields: object) -> None:
        client.delete_experiment("shop")
        client.put_experiment("shop", arm_names(10), attribution="last_click", **fields)

    def post(status: str, orders: list[tuple[str, str | None]], at: datetime | None = None) -> None:
        named = ({"unit": unit, "arm": arm, "event_id": uuid.uuid4()} for unit, arm in orders)
        receipts = client.feedback_batch(
            Feedback("long", reward=1, experiment="shop", occurred_at=at, **it) for it in named
        )
        assert {receipt.status for receipt in receipts} == {status}

    def crawl(pulls: int) -> None:
        for _ in range(pulls // 1000):
            client.select_batch("shop", 1000, unit="bot")

    def expire() -> None:
        client.patch_experiment("shop", retention_seconds=_WINDOW_SECONDS)
        servers.wait_until(lambda: not bench.redis.client.keys("*}:i:*"), "the unit index to go", 300)

    buyers = [f"buyer{number}" for number in range(1000)]
    client.put_experiment("shop", arm_names(10), attribution="last_click")
    with Client(url, key=KEY, timeout=60) as retrying, ThreadPoolExecutor(32) as pool:
        slates = list(pool.map(lambda unit: retrying.select_slate("shop", 4, unit=unit), buyers))
        bought = datetime.now(UTC)
        list(pool.map(lambda unit: retrying.select("shop", unit=unit), buyers * 3))
    yield (
        "1,000 orders whose buyers came back three times",
        partial(post, "recorded", [(it, None) for it in buyers], bought),
    )
    lines = [(unit, slate[-1].arm) for unit, slate in zip(buyers, slates, strict=True)]
    yield "1,000 orders that name an arm of a slate", partial(post, "recorded", lines, bought)
    reopen(window_seconds=_WINDOW_SECONDS, retention_seconds=3600)
    crawl(100_000)
    yield "100 orders for a unit with 100,000 pulls", partial(post, "recorded", [("bot", None)] * 100)
    time.sleep(_WINDOW_SECONDS + 1)
    yield "the expiry of those pulls", expire
    reopen()
    crawl(1_000_000)
    yield "a void of a unit with a million pulls", partial(client.void_pulls, "shop", unit="bot")
    yield "100 orders for that unit", partial(post, "unattributed", [("bot", None)] * 100)
    client.delete_experiment("shop")


def peak_megabytes(*pids: int) -> str:
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return f"{sum(int(status.split('VmHWM:')[1].split()[0]) for status in statuses) / 1024:.0f}"


def peaks(bench: Bench) -> Iterator[list[str]]:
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


def peak_with_slates(service: servers.Service) -> list[str]:
    service.kill()
    service.start()
    with clients_of(service) as (client, http):
        client.put_experiment("wall", arm_names(1000), window_seconds=600)
        for _ in range(3_000):
            slate = client.select_slate("wall", 50)
            client.feedback_batch(Feedback(kind, slate[0].pull_id, 1) for kind in ("short", "long"))
        client.stats("wall")
        http.get("/metrics").raise_for_status()
        peak = peak_megabytes(service.process.pid)
        client.delete_experiment("wall")
    return ["1 of 1,000 arms, after 3,000 slates of 50, stats and a scrape", peak, "0"]


@contextmanager
def clients_of(service: servers.Service) -> Iterator[tuple[Client, httpx.Client]]:
    with (
        Client(service.url, key=KEY, timeout=600, retries=0) as client,
        httpx.Client(base_url=service.url, headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http,
    ):
        yield client, http


def neighbours(bench: Bench) -> None:
    with clients_of(bench.service) as (client, http):
        client.put_experiment("quiet", ["a", "b"])
        rows = ([name, *beside(http, noise)] for name, noise in cases(bench, client, http))
        print_table(["beside", *_LATENCY_COLUMNS], rows)
        for left in ("quiet", "overdue"):
            client.delete_experiment(left)


def orders(bench: Bench) -> None:
    def row(name: str, work: Callable[[], object]) -> list[str]:
        def timed() -> None:
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)

        seconds: list[float] = []
        latencies = beside(http, timed, "shop")
        return [name, f"{seconds[0]:.2f}", *latencies]

    bench.service.kill()  # its upkeep would not be at a distance
    with (
        Wire(bench.redis.port, DISTANCE_SECONDS).serving() as wire,
        bench.serving(wire.url) as service,
        clients_of(service) as (client, http),
    ):
        print_table(
            ["job", "seconds", *_LATENCY_COLUMNS], (row(*case) for case in order_cases(bench, service.url, client))
        )
    bench.service.start()


def memory(bench: Bench) -> None:
    print_table(
        ["experiments in use", "the worker, MB", "its fitting process, MB"],
        [*peaks(bench), peak_with_slates(bench.service)],
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (neighbours, orders, memory)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared)
