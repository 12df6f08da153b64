"""afterpull beside an empty FastAPI route and a plain Redis bandit: `python -m loadtest.speed [PART ...]`.

The parts are rates, latency, backlog and memory. It needs wrk and redis-server, and takes about ten minutes.
"""

import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np

from afterpull.client import Client, Feedback
from afterpull_policies.catalog import POLICIES

from . import servers
from .load import KEY, latencies, top_rate
from .markdown import print_table

SECONDS = 3
ROUNDS = 3
SELECT = {"experiment": "ads"}


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self.redis = stack.enter_context(servers.Redis(folder, *servers.DURABLE, "--auto-aof-rewrite-percentage", 0))
        keys = {"AFTERPULL_ADMIN_KEYS": KEY}
        self.service = stack.enter_context(servers.Service(folder, self.redis.url, env=keys))
        self.embedded = stack.enter_context(servers.Service(folder, f"sqlite:///{folder}/a.db", env=keys))
        uvicorn = [sys.executable, "-m", "uvicorn", "loadtest.reference:app", "--no-access-log", "--no-proxy-headers"]
        reference = servers.WebServer([*uvicorn, "--no-server-header"], folder, {"REFERENCE_REDIS": self.redis.url})
        self.reference = stack.enter_context(reference)

    @contextmanager
    def experiment(self, service: servers.Service | None = None, arms: int = 10, **fields: Any) -> Iterator[Client]:
        """With 5,000 rewarded pulls behind it, so that the policy has work to do."""
        with Client((service or self.service).url, key=KEY, timeout=60) as client:
            client.put_experiment("ads", [f"arm{number}" for number in range(arms)], **fields)
            rng = np.random.default_rng(0)
            for _ in range(5):
                pull_ids = make_pulls(service or self.service, 1000)
                for kind, rate in (("short", 0.2), ("long", 0.05)):
                    client.feedback_batch(Feedback(kind, pull_id, rng.random() < rate) for pull_id in pull_ids)
            yield client
            client.delete_experiment("ads")

    def select_rate(self, service: servers.Service | None = None, body: Any = SELECT, **fields: Any) -> float:
        with self.experiment(service, **fields):
            ids = self.request_ids() if "request_id" in body else None
            path = "/select/batch" if "count" in body else "/select"
            return top_rate((service or self.service).port, path, body, SECONDS, ids) * body.get("count", 1)

    def feedback_rate(self, kind: str, service: servers.Service | None = None) -> float:
        """Every request rewards another pull, and pulls come in no order, as purchases do."""
        with self.experiment(service):
            pull_ids = (
                np.random.default_rng(0).permutation(make_pulls(service or self.service, SECONDS * 50_000)).tolist()
            )
            body = {"pull_id": "%s", "reward": 1}
            rate = top_rate((service or self.service).port, f"/feedback/{kind}", body, SECONDS, self._lines(pull_ids))
            assert rate * SECONDS < len(pull_ids), "the run wrapped around, and posted duplicates"
            return rate

    def request_ids(self) -> Path:
        return self._lines([uuid.uuid4().hex for _ in range(SECONDS * 60_000)])

    def _lines(self, lines: list[str]) -> Path:
        (path := self.folder / "values").write_text("\n".join(lines))
        return path


def make_pulls(service: servers.Service, count: int) -> list[str]:
    """Without the request_id that the client would add."""
    with httpx.Client(base_url=service.url, headers={"authorization": f"Bearer {KEY}"}, verify=False) as http:
        answers = (http.post("/select/batch", json=SELECT | {"count": 1000}) for _ in range(count // 1000))
        return [pull["pull_id"] for answer in answers for pull in answer.json()["pulls"]]


def medians(cases: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The cases take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    return {name: median(one[name] for one in rounds) for name in cases}


def rates(bench: Bench) -> None:
    select, port = bench.select_rate, bench.reference.port
    found = medians(
        {
            "empty route (ceiling)": partial(top_rate, port, "/empty", SELECT, SECONDS),
            "plain bandit (baseline)": partial(top_rate, port, "/select", SELECT, SECONDS),
            **{f"select, {policy}": partial(select, policy=policy) for policy in POLICIES},
            "select, with request_id": partial(select, body=SELECT | {"request_id": "%s"}),
            "select, 1,000 arms": partial(select, arms=1000),
            "select, 1,000 arms, ucb": partial(select, arms=1000, policy="ucb"),
            "select, batches of 100": partial(select, body=SELECT | {"count": 100}),
            "short feedback": partial(bench.feedback_rate, "short"),
            "long feedback": partial(bench.feedback_rate, "long"),
            "select, SQLite": partial(select, bench.embedded),
            "long feedback, SQLite": partial(bench.feedback_rate, "long", bench.embedded),
        }
    )
    ceiling, baseline, *_ = found.values()
    rows = ([name, f"{rate:,.0f}", f"{rate / ceiling:.2f}", f"{rate / baseline:.1f}"] for name, rate in found.items())
    print_table(["case", "a second", "× ceiling", "× baseline"], rows)
    print(f"\nBatches of 100: {found['select, batches of 100'] / found['select, thompson']:.1f} times single calls.")


def latency(bench: Bench) -> None:
    def p99(port: int, path: str, rate: float) -> float:
        return 1000 * float(np.percentile(latencies(port, path, SELECT, rate, 2 * SECONDS), 99))

    empty = bench.reference.port
    ours, theirs = bench.select_rate() / 2, top_rate(empty, "/empty", SELECT, SECONDS) / 2
    with bench.experiment():
        found = medians(
            {
                f"select at half its top rate, {ours:,.0f} a second": partial(p99, bench.service.port, "/select", ours),
                "empty route at the same rate": partial(p99, empty, "/empty", ours),
                f"empty route at half its own, {theirs:,.0f} a second": partial(p99, empty, "/empty", theirs),
            }
        )
    select, *_ = found.values()
    print_table(
        ["case", "p99, ms", "select ÷ this"], ([name, f"{ms:.2f}", f"{select / ms:.1f}"] for name, ms in found.items())
    )


def backlog(bench: Bench) -> None:
    def rate(pending: int, expiring: bool) -> float:
        life = 20 if expiring else 3600
        with bench.experiment(window_seconds=life, retention_seconds=life):
            started = time.monotonic()
            make_pulls(bench.service, pending)
            seconds = max(SECONDS, round(time.monotonic() - started) + 1)
            if expiring:  # they expire as fast as they were made, and the measurement spans all of that
                time.sleep(max(started + life - time.monotonic(), 0))
            return top_rate(bench.service.port, "/select", SELECT, seconds)

    found = medians(
        {
            "a thousand pending": partial(rate, 1000, False),
            "a million pending": partial(rate, 1_000_000, False),
            "a million expiring": partial(rate, 1_000_000, True),
        }
    )
    few, *_ = found.values()
    print_table(
        ["at the start", "selects a second", "ratio"],
        ([name, f"{it:,.0f}", f"{it / few:.2f}"] for name, it in found.items()),
    )


def memory(bench: Bench) -> None:
    def used() -> int:
        servers.wait_until(lambda: not bench.redis.client.info("memory")["lazyfree_pending_objects"], "Redis to free")
        info = bench.redis.client.info("memory")
        return int(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])

    def size(*kinds: str, event_id: str | None = None) -> float:
        with bench.experiment() as client:
            before = used()
            for _ in range(100):
                pull_ids = make_pulls(bench.service, 1000)
                for kind in kinds:
                    client.feedback_batch(Feedback(kind, pull_id, 1, event_id=event_id) for pull_id in pull_ids)
            return (used() - before) / 100_000

    def size_with_request_id() -> float:
        with bench.experiment() as client:
            before = used()
            top_rate(bench.service.port, "/select", SELECT | {"request_id": "%s"}, SECONDS, bench.request_ids())
            return (used() - before) / (client.stats("ads")["pulls"] - 5000)

    found = {
        "no reward": size(),
        "both rewards": size("short", "long"),
        "a long reward with a 32-character event_id": size("long", event_id="e" * 32),
        "no reward, a 32-character request_id": size_with_request_id(),
    }
    print_table(["a retained pull with", "bytes of Redis"], ([name, f"{it:.0f}"] for name, it in found.items()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, latency, backlog, memory)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared = Bench(Path(scratch), running)
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared)
