"""A worker in this process, spoken to over HTTP, with a clock that the test moves."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest

from afterpull.api.access import Access
from afterpull.api.app import create_app
from afterpull.commit.clock import to_text
from afterpull.fitting.process import Fitter
from afterpull.store.keys import LAST, space_of
from afterpull.worker.worker import Worker
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.signals import LONG, REFUND, SHORT
from afterpull_policies.evidence.totals import Totals

one_store = pytest.mark.parametrize("connect", ["sqlite"], indirect=True)
real_stores = pytest.mark.parametrize("connect", ["sqlite", "redis"], indirect=True)
distant_store = pytest.mark.parametrize("connect", ["distant"], indirect=True)


class Clock:
    def __init__(self):
        self.ms = 1_800_000_000_000

    def now_ms(self):
        return self.ms

    def may_expire(self, since_ms, lifetime_ms):
        return True

    def may_have_jumped(self, since_ms):
        return False

    async def synchronise(self, store):
        pass

    async def record(self, store):
        pass

    def advance(self, seconds):
        self.ms += round(seconds * 1000)

    def text(self, offset=0):
        return to_text(self.ms + round(offset * 1000))


class Api(httpx.AsyncClient):
    def __init__(self, worker, access):
        self.worker, self.app = worker, create_app(worker, access)
        super().__init__(transport=httpx.ASGITransport(self.app), base_url="http://localhost")

    async def define(self, arms="ab", name="ads", **fields):
        return ok(await self.put(f"/experiments/{name}", json={"arms": list(arms), **fields}))

    async def select(self, experiment="ads", **fields):
        return ok(await self.post("/select", json={"experiment": experiment, **fields}))

    async def select_many(self, count, experiment="ads", **fields):
        return ok(await self.post("/select/batch", json={"experiment": experiment, "count": count, **fields}))["pulls"]

    async def slate(self, slots, experiment="ads", **fields):
        return ok(await self.post("/select/slate", json={"experiment": experiment, "slots": slots, **fields}))["pulls"]

    async def change(self, name="ads", **fields):
        return ok(await self.patch(f"/experiments/{name}", json=fields))

    async def order(self, unit, event_id, reward=1, **fields):
        body = {"experiment": "ads", "unit": unit, "event_id": event_id, "reward": reward, **fields}
        return await self.post("/feedback/long", json=body)

    async def batch(self, items):
        return ok(await self.post("/feedback/batch", json={"items": list(items)}))["results"]

    async def revenue(self):
        """By pull id, of the pulls that have any."""
        return {row["pull_id"]: row["long"] for row in await self.rows() if row["long"] and not row["void"]}

    async def learn(self):
        """One round of upkeep, and the fit that it starts."""
        await self.worker.tick()
        await self.worker.finish_tasks()

    async def feedback(self, kind, pull, reward=None, **fields):
        amount = {} if reward is None else {"reward": reward}
        return await self.post(f"/feedback/{kind}", json={"pull_id": pull["pull_id"], **amount, **fields})

    async def reward_all(self, pulls, reward_of, kind="long"):
        rewards = [(pull["pull_id"], reward_of(pull["arm"])) for pull in pulls]
        items = [{"kind": kind, "pull_id": pull_id, "reward": it} for pull_id, it in rewards if it is not None]
        assert {result["status"] for result in await self.batch(items)} <= {"recorded"}

    async def play(self, rounds, count, reward_of, **fields):
        pulls = []
        for _ in range(rounds):
            pulls += (batch := await self.select_many(count, **fields))
            await self.reward_all(batch, reward_of)
        return pulls

    async def stats(self, name="ads"):
        return ok(await self.get(f"/experiments/{name}/stats"))

    async def arm(self, arm="a"):
        return (await self.stats())["arms"][arm]

    async def rows(self, name="ads"):
        return ok(await self.get(f"/experiments/{name}/pulls?limit=10000"))["pulls"]

    async def buckets(self, name="ads"):
        return await self.worker.store.buckets(space_of(name), "", LAST, 100_000)


@asynccontextmanager
async def running_worker(store, *, seed=None, access=None, deadline=60, **options):
    rng = None if seed is None else np.random.default_rng(seed)
    worker = Worker(store, rng=rng, deadline=deadline, **{"fitter": Fitter(ThreadPoolExecutor(1)), **options})
    async with worker.running(background=False), Api(worker, access or Access()) as api:
        yield api


def order_item(unit, event_id, reward=1, **fields):
    return {"kind": "long", "experiment": "ads", "unit": unit, "event_id": event_id, "reward": reward, **fields}


def pull_item(kind, pull, **fields):
    return {"kind": kind, "pull_id": pull["pull_id"], **fields}


def ok(response):
    assert response.is_success, response.text
    return response.json()


async def eventually(request, status):
    """Sends the request until it gets this status, and returns that response."""
    async with asyncio.timeout(60):
        while (response := await request()).status_code != status:
            await asyncio.sleep(0.05)
    return response


def refusal(response, status):
    """The problem's detail, once it is seen to be a problem document with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status and problem["title"] and problem["type"]
    return problem["detail"]


def evidence(rules=None, **totals):
    """One run's evidence from per-arm totals."""
    arms = len(next(iter(totals.values())))
    given = {field: np.array([values], dtype=float) for field, values in totals.items()}
    return Evidence(rules or Rules(), Totals.zeros(1, arms)._replace(**given))


def assert_same_table(first, second):
    assert all(by_path(first, it) == by_path(second, it) for it in first.paths | second.paths)
    for field in ("periods", "strata", "keys", "times", "pull_sums"):
        np.testing.assert_allclose(getattr(first.cells, field), getattr(second.cells, field), atol=1e-9)
    for signal in first.timings | second.timings:
        np.testing.assert_allclose(first.cells.of(signal), second.cells.of(signal), atol=1e-9)
        for field in ("bins", "delay_sums", "watermarks", "uploads"):
            np.testing.assert_allclose(getattr(first.timing(signal), field), getattr(second.timing(signal), field))


def by_path(table, signal):
    paths = table.paths[signal]
    return {path: pulls for path, pulls in zip(paths.keys.tolist(), paths.sums[0, :, 0].tolist(), strict=True) if pulls}


def assert_table_matches_totals(evidence):
    totals, table = evidence.totals, evidence.table

    def by_arm(by_cell):
        return np.bincount(table.cells.arm, by_cell[:, 0], table.cells.arms)[None]

    (short, long, refunds), pulls = map(table.cells.of, (SHORT, LONG, REFUND)), table.cells.sums.pulls
    wanted = totals.pulls, totals.short_count, totals.short_sum, totals.long_count, totals.long_sum
    by_cell = pulls, short.pulls, short.amount, long.pulls, long.amount - refunds.amount
    np.testing.assert_allclose(list(map(by_arm, by_cell)), wanted, atol=1e-6)
    short, long, refunds = (table.timing(it).delay_sums.sum(axis=1) for it in (SHORT, LONG, REFUND))
    np.testing.assert_allclose([*short[:2], long[0], long[1] - refunds[1]], wanted[1:], atol=1e-6)


def afterpull(*arguments, **options):
    command = [sys.executable, "-m", "afterpull", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
