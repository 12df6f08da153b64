"""The servers that the speed benchmark compares, and the traffic that it sends them."""

import json
import random
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

from afterpull.client import Client, Feedback

from . import servers
from .load import KEY, top_rate
from .released import released_environment

SECONDS = 2
_TRAINING_BATCH = 200
_KEYS = {"AFTERPULL_ADMIN_KEYS": KEY}

Measure = Callable[[], float]
Fields = Callable[[random.Random], dict[str, Any]]


def arm_names(arms: int) -> list[str]:
    return [f"arm{number}" for number in range(arms)]


def five_features(rng: random.Random) -> dict[str, Any]:
    categories = {"device": rng.choice("abc"), "country": f"c{rng.randrange(20)}", "member": rng.random() < 0.5}
    return {"context": categories | {"age": rng.randrange(18, 80), "basket": round(rng.lognormvariate(3, 1), 2)}}


def some_of(arms: int, eligible: int, **more: Any) -> Fields:
    names = arm_names(arms)
    return lambda rng: {"eligible": rng.sample(names, eligible), **more}


def selects(names: Sequence[str], fields: Fields = lambda rng: {}) -> Iterator[dict[str, Any]]:
    """As the Python client sends them: each has a new request_id, and a unit."""
    rng = random.Random()
    for _ in count():
        ids = {"request_id": uuid.uuid4().hex, "unit": uuid.uuid4().hex}
        yield {"experiment": rng.choice(names), **ids, **fields(rng)}


class Bench:
    """This checkout and the first release, each with one worker and a Redis of its own that syncs every write."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        durable = (*servers.DURABLE, "--auto-aof-rewrite-percentage", 0)
        self.redis, theirs = (stack.enter_context(servers.Redis(folder, *durable)) for _ in range(2))
        self.service = stack.enter_context(self.serving(self.redis.url))
        self.released = stack.enter_context(
            servers.Service(folder, theirs.url, env=_KEYS | released_environment(folder, 1))
        )
        self.bare = stack.enter_context(self.callable("loadtest.reference:app"))

    def serving(self, store: str, *flags: object) -> servers.Service:
        return servers.Service(self.folder, store, *flags, env=_KEYS)

    def callable(self, name: str) -> servers.WebServer:
        uvicorn = [sys.executable, "-m", "uvicorn", name, "--lifespan", "off", "--no-access-log"]
        return servers.WebServer([*uvicorn, "--no-proxy-headers", "--no-server-header"], self.folder)

    @contextmanager
    def trained(
        self,
        service: servers.Service,
        experiments: int = 1,
        arms: int = 10,
        pulls: int = 20_000,
        context: Fields | None = None,
        prefix: str = "ads",
        **fields: Any,
    ) -> Iterator[list[str]]:
        """Experiments with that many rewarded pulls behind them, so that the policy has work to do."""
        names, rng = [f"{prefix}{number}" for number in range(experiments)], random.Random(0)
        with Client(service.url, key=KEY, timeout=60) as client:
            for name in names:
                client.put_experiment(name, arm_names(arms), **fields)
                for _ in range(pulls // _TRAINING_BATCH):
                    made = client.select_batch(name, _TRAINING_BATCH, **context(rng) if context else {})
                    rewards = (
                        (kind, pull)
                        for pull in made
                        for kind, rate in (("short", 0.2), ("long", 0.05))
                        if rng.random() < rate
                    )
                    client.feedback_batch(Feedback(kind, pull.pull_id, 1) for kind, pull in rewards)
            if context:
                servers.wait_until(lambda: client.stats(names[0])["context"], "the context model")
            yield names
            for name in names:
                client.delete_experiment(name)

    def rate(
        self, server: servers.WebServer, path: str, bodies: Iterable[Any], seconds: int = SECONDS, **load: Any
    ) -> float:
        return self.mixed_rate(server, ((path, body) for body in bodies), seconds, **load)

    def mixed_rate(
        self,
        server: servers.WebServer,
        requests: Iterable[tuple[str, Any]],
        seconds: int = SECONDS,
        most_per_second: int = 25_000,
        **load: Any,
    ) -> float:
        lines = (f"{path} {json.dumps(body)}" for path, body in islice(requests, seconds * most_per_second))
        (file := self.folder / "requests").write_text("\n".join(lines))
        return top_rate(server.port, file, seconds, **load)
