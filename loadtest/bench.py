"""The servers that the speed benchmark compares, and the states in which it measures them."""

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from afterpull.client import Client, Feedback

from . import servers
from .load import KEY, top_rate

SECONDS = 2
SELECT = {"experiment": "ads"}

Measure = Callable[[], float]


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

    @contextmanager
    def selecting(self, service: servers.Service | None = None, body: Any = SELECT, **fields: Any) -> Iterator[Measure]:
        with self.experiment(service, **fields):
            ids = self.request_ids() if "request_id" in body else None
            path = "/select/batch" if "count" in body else "/select"
            yield lambda: top_rate((service or self.service).port, path, body, SECONDS, ids) * body.get("count", 1)

    @contextmanager
    def rewarding(self, kind: str, service: servers.Service | None = None) -> Iterator[Measure]:
        """Every request rewards another pull, and pulls come in no order, as purchases do."""
        service = service or self.service

        def measure() -> float:
            rate = top_rate(service.port, f"/feedback/{kind}", {"pull_id": "%s", "reward": 1}, SECONDS, values)
            assert rate * SECONDS < len(pull_ids), "the run wrapped around, and posted duplicates"
            return rate

        with self.experiment(service):
            pull_ids = np.random.default_rng(0).permutation(make_pulls(service, SECONDS * 50_000)).tolist()
            values = self._lines(pull_ids)
            yield measure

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
