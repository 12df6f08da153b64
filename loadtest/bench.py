"""The servers that the speed benchmark compares, and the traffic that it sends them."""

import random
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from afterpull.client import Client, Feedback

from . import servers
from .load import KEY, top_rate
from .released import RELEASES, released_environment

SECONDS, ROUNDS = 2, 6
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


def candidate(number: int, rng: random.Random) -> dict[str, Any]:
    own = {"category": f"c{number % 30}", "seller": f"s{number % 997}", "video": not number % 3}
    numbers = {"price": 5 + number % 90, "score": round(rng.lognormvariate(-3, 0.5), 4)}
    return {"arm": f"item-{number}", "features": own | numbers}


def some_candidates(arms: int) -> Fields:
    return lambda rng: five_features(rng) | {"candidates": [candidate(it, rng) for it in rng.sample(range(arms), 20)]}


def side_by_side(case: Measure, *yardsticks: Measure, rounds: int = ROUNDS) -> np.ndarray:
    """(rounds, measures): rates. A shared machine's speed can halve within a minute, so they take turns."""
    return np.array([[measure() for measure in (case, *yardsticks)] for _ in range(rounds)])


def compared(rates: np.ndarray, yardstick: int) -> list[str]:
    """Its mean rate, and the case's over that with a standard error from the rounds."""
    own, theirs = rates[:, 0], rates[:, yardstick]
    ratio = own.mean() / theirs.mean()
    error = (own - ratio * theirs).std(ddof=1) / theirs.mean() / len(own) ** 0.5
    return [f"{theirs.mean():,.0f}", f"{ratio:.2f} ± {max(error, 0.01):.2f}"]


def selects(names: Sequence[str], fields: Fields = lambda rng: {}) -> Iterator[dict[str, Any]]:
    """As the Python client sends them: each has a new request_id, and a unit."""
    rng = random.Random()
    for _ in count():
        ids = {"request_id": uuid.uuid4().hex, "unit": uuid.uuid4().hex}
        yield {"experiment": rng.choice(names), **ids, **fields(rng)}


class Bench:
    """One worker with a Redis that syncs every write, and the yardsticks. Each starts when it is first used."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack
        self.redis = self._redis()
        self.service = stack.enter_context(self.serving(self.redis.url))

    @cached_property
    def bare(self) -> servers.WebServer:
        return self._stack.enter_context(self.callable("loadtest.reference:app"))

    @cached_property
    def vowpal_wabbit(self) -> servers.WebServer:
        return self._stack.enter_context(self.callable("loadtest.vowpal:app"))

    @cached_property
    def previous(self) -> Measure:
        """The latest release's plain select, to see that a change has cost nothing."""
        environment = _KEYS | released_environment(self.folder, max(RELEASES))
        service = self._stack.enter_context(servers.Service(self.folder, self._redis().url, env=environment))
        bodies = selects(self._stack.enter_context(self.trained(service)))
        return lambda: self.rate(service, "/select", bodies, 1)

    def bare_rate(self) -> float:
        return self.rate(self.bare, "/select", selects(["ads"]), 1, most_per_second=1_000)

    def _redis(self) -> servers.Redis:
        return self._stack.enter_context(
            servers.Redis(self.folder, *servers.DURABLE, "--auto-aof-rewrite-percentage", 0)
        )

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
        most_per_second: int = 20_000,
        **load: Any,
    ) -> float:
        some = islice(requests, seconds * most_per_second)
        lines = (b"%s %s" % (path.encode(), orjson.dumps(body)) for path, body in some)
        (file := self.folder / "requests").write_bytes(b"\n".join(lines))
        rate = top_rate(server.port, file, seconds, **load)
        if rate > most_per_second and isinstance(server, servers.Service):
            raise RuntimeError("The requests ran out, so some were repeats. Raise most_per_second.")
        return rate
