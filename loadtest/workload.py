"""Retrying clients that keep their own ledger, and a check of the service against it."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, Self, TypeVar

from afterpull.client import Client, Feedback, Pull, Receipt, UnavailableError

from .waiting import wait_until

Result = TypeVar("Result")

CLIENTS = 8
_PATIENCE_SECONDS = 150
_BATCH_SIZES = (1, 2, 4, 20, 200)
_REQUESTS_BETWEEN_FAULTS = 40
_EVENTS = ("long", "x"), ("long", "y"), ("cart", "x")


@dataclass
class Entry:
    """What a client was told is recorded about a pull."""

    arm: str
    short: float | None = None
    long: float | None = None
    void: bool = False
    cart: float | None = None


def _entries(page: dict[str, Any]) -> dict[str, Entry]:
    return {
        row["pull_id"]: Entry(
            row["arm"], row["short"], row["long"], row["void"], row["signals"] and row["signals"]["cart"]["reward"]
        )
        for row in page["pulls"]
    }


class Workload:
    """Runs for the length of its `with` block. Every request is sent again until it is answered."""

    def __init__(self, urls: Sequence[str], experiments: Sequence[str] = ("ads",), window: float = 3) -> None:
        self.operations = self.requests = self.retries = self.unknown_pulls = 0
        self._replicas = [Client(url, timeout=10, retries=0) for url in urls]
        self._window = window
        self._shards = dict(zip(experiments, cycle((1, 2, 1))))
        self._ledgers: dict[str, dict[str, Entry]] = {name: {} for name in experiments}
        self._exported: dict[str, dict[str, Entry]] = {name: {} for name in experiments}
        self._cursors: dict[str, str] = {}
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(CLIENTS + 1)

    def __enter__(self) -> Self:
        for name, shards in self._shards.items():
            terms = {"window_seconds": self._window, "retention_seconds": 86_400, "long_max": 4, "shards": shards}
            terms |= {
                "sticky_seconds": self._window,
                "attribution": "last_pull",
                "signals": {"cart": {"max": 2, "at_most": 2}},
            }
            self._insist(Client.put_experiment, name, list("abcde"), **terms)
        self._running = [self._pool.submit(self._shop, random.Random(seed)) for seed in range(CLIENTS)]
        self._running.append(self._pool.submit(self._follow_export))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._pool.shutdown()
        for client in self._running:
            client.result()

    def run_until(self, operations: int) -> None:
        """And in any case until some more requests have been answered."""
        requests = self.requests + _REQUESTS_BETWEEN_FAULTS

        def is_there() -> bool:
            for failed in filter(Future.done, self._running):
                failed.result()
            return self.operations >= operations and self.requests >= requests

        wait_until(is_there, "service to resume", 180)

    def add_a_shard(self) -> None:
        """To one of the first half of the experiments, so that some stay in one."""
        name = random.choice(list(self._shards)[: (len(self._shards) + 1) // 2])
        self._shards[name] += 1
        self._insist(Client.patch_experiment, name, shards=self._shards[name])

    def select_everywhere(self) -> None:
        def select(replica: Client, name: str) -> None:
            self._select(name, 1, among=[replica])

        with ThreadPoolExecutor(len(self._replicas) * len(self._ledgers)) as pool:
            list(pool.map(select, *zip(*product(self._replicas, self._ledgers), strict=True)))

    def check_nothing_is_lost_or_doubled(self) -> None:
        assert self.unknown_pulls == 0
        for name, ledger in self._ledgers.items():
            assert self._stored(name) == ledger, f"the pulls of {name} differ from what was acknowledged"

    def check_nothing_is_half_done(self) -> None:
        """The totals, closed ones included, are the sum of the records."""
        time.sleep(self._window + 1)
        for name in self._ledgers:
            entries = [entry for entry in self._stored(name).values() if not entry.void]
            for arm, stats in self._insist(Client.stats, name)["arms"].items():
                mine = [entry for entry in entries if entry.arm == arm]
                assert (stats["pulls"], stats["pending"]) == (len(mine), 0)
                for kind in ("short", "long"):
                    rewards = [reward for entry in mine if (reward := getattr(entry, kind)) is not None]
                    assert stats[f"{kind}_count"] == len(rewards)
                    assert abs((stats[f"{kind}_mean"] or 0) * len(mine) - sum(rewards)) < 1e-6
                carts = [entry.cart for entry in mine if entry.cart is not None]
                assert stats["signals"]["cart"]["count"] == len(carts)

    def _stored(self, name: str) -> dict[str, Entry]:
        page, stored = {"next": None}, {}
        while not stored or page["next"]:
            page = self._insist(Client.pulls, name, after=page["next"], limit=5000)
            stored |= _entries(page)
            if not stored:
                break
        return stored

    def _shop(self, rng: random.Random) -> None:
        while not self._stopping.is_set():
            name = rng.choice(list(self._ledgers))
            pulls = self._select(name, rng.choice(_BATCH_SIZES))
            self._return_and_order(name, rng)
            first, *others = (pull.pull_id for pull in pulls)
            # Quarters add up exactly. The first pull gets single requests, and the others share a batch.
            singles = [Feedback("short", first, rng.randint(0, 4) / 4)]
            singles += [Feedback(kind, first, rng.randint(0, 4) / 4, event_id=event) for kind, event in _EVENTS]
            rng.shuffle(singles)
            for item in singles + [Feedback("void", first)] * (rng.random() < 0.1):
                self._post(name, [item])
            if others:
                self._post(name, [Feedback("long", pull_id, rng.randint(0, 4) / 4) for pull_id in others])

    def _return_and_order(self, name: str, rng: random.Random) -> None:
        """A user gets a slate, comes back, orders and is refunded; and may then turn out to be a bot."""
        ledger, unit = self._ledgers[name], uuid.uuid4().hex
        asked = {"unit": unit, "context": {"device": rng.choice("pq")}}
        slates = [self._insist(Client.select_slate, name, 2, request_id=uuid.uuid4().hex, **asked) for _ in range(2)]
        assert not slates[1][0].repeat or [it.pull_id for it in slates[0]] == [it.pull_id for it in slates[1]]
        ledger |= {pull.pull_id: Entry(pull.arm) for slate in slates for pull in slate}
        self.operations += sum(map(len, slates))
        kind, amounts = rng.choice(("long", "cart")), {it: rng.randint(0, 4) / 4 for it in rng.sample(range(3), 2)}
        for revision, amount in amounts.items():
            order = Feedback(kind, reward=amount, experiment=name, unit=unit, event_id="order", revision=revision)
            entry = ledger.get(str(self._feedback([order])[0].pull_id))
            if entry and (revision == max(amounts) or getattr(entry, kind) is None):
                setattr(entry, kind, amount)
        if rng.random() < 0.1:
            self._insist(Client.void_pulls, name, unit=unit)
            for pull in (*slates[0], *slates[1]):
                ledger[pull.pull_id].void = True

    def _follow_export(self) -> None:
        """Resumes the settled export again and again, as a warehouse would."""
        while not self._stopping.wait(self._window / 6):
            self._export_more()

    def _export_more(self) -> None:
        for name, rows in self._exported.items():
            while True:
                page = self._insist(Client.pulls, name, after=self._cursors.get(name), settled=True)
                rows |= _entries(page)
                self._cursors[name] = page["next"]
                if not page["pulls"]:
                    break

    def check_the_export_missed_nothing(self) -> None:
        time.sleep(self._window + 1)
        self._export_more()
        assert self._exported == {name: self._stored(name) for name in self._ledgers}

    def _post(self, name: str, items: list[Feedback]) -> None:
        for item, receipt in zip(items, self._feedback(items), strict=True):
            entry = self._ledgers[name][str(item.pull_id)]
            if receipt.code == 404:
                self.unknown_pulls += 1
            elif receipt.code != 200:
                assert receipt.code == 410, receipt  # an outage outlasted the window
            elif item.kind == "void":
                entry.void = True
            else:
                setattr(entry, item.kind, (getattr(entry, item.kind) or 0) + item.reward)

    def _select(self, name: str, count: int, **options: Any) -> list[Pull]:
        pulls = self._insist(Client.select_batch, name, count, request_id=uuid.uuid4().hex, **options)
        self._ledgers[name] |= {pull.pull_id: Entry(pull.arm) for pull in pulls}
        self.operations += len(pulls)
        return pulls

    def _feedback(self, items: list[Feedback]) -> list[Receipt]:
        def post_all(client: Client) -> list[Receipt]:
            receipts = client.feedback_batch(items)
            if any(receipt.code == 503 for receipt in receipts):
                raise UnavailableError("a shard is away")
            return receipts

        self.operations += len(items)
        return self._insist(post_all)

    def _insist(
        self, call: Callable[..., Result], *arguments: Any, among: Sequence[Client] = (), **options: Any
    ) -> Result:
        """Each try goes to a random replica, as it does behind a load balancer."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                result = call(random.choice(among or self._replicas), *arguments, **options)
            except UnavailableError as error:
                if time.monotonic() > deadline or "HTTP 500" in str(error):
                    raise
                self.retries += 1
                time.sleep(0.1)
            else:
                self.requests += 1
                return result
