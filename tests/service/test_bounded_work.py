"""What a request or a step of upkeep asks of the store does not grow with a batch or with a unit's history."""

from contextlib import contextmanager

import pytest

from tests.harness import distant_store, ok, order_item, pull_item

pytestmark = [pytest.mark.anyio, distant_store]


class Meter:
    """Of one worker's store."""

    def __init__(self, store):
        self.calls = self.cells_read = self.largest_commit = self.calls_per_commit = self._committed_at = 0
        read, commit, buckets = store.read, store.commit, store.buckets

        async def counted_read(space, wanted):
            found = await read(space, wanted)
            self.calls += 1
            self.cells_read += sum(len(cells) for bucket, cells in found.items() if ":" in bucket)
            return found

        async def counted_commit(space, change, *others):
            self.calls += 1
            self.calls_per_commit = max(self.calls_per_commit, self.calls - self._committed_at)
            self._committed_at = self.calls
            self.largest_commit = max(self.largest_commit, sum(map(len, change.put.values())))
            return await commit(space, change, *others)

        async def counted_buckets(*arguments):
            self.calls += 1
            return await buckets(*arguments)

        store.read, store.commit, store.buckets = counted_read, counted_commit, counted_buckets

    @contextmanager
    def at_most(self, **most):
        self.calls = self.cells_read = self.largest_commit = self.calls_per_commit = self._committed_at = 0
        yield
        assert {name: used for name, limit in most.items() if (used := getattr(self, name)) > limit} == {}


@pytest.fixture
def meter(api):
    return Meter(api.worker.store)


@pytest.fixture
async def bot(api, clock):
    """Its pulls, of which every tenth is clicked."""
    await api.define("abc", policy="uniform", attribution="last_click", window_seconds=1000, retention_seconds=2000)
    pulls = []
    for _ in range(8):
        pulls += await api.select_many(1000, unit="bot")
        clock.advance(1.001)
        await api.batch(pull_item("short", pull, reward=1) for pull in pulls[-1000::10])
    return pulls


@pytest.mark.parametrize("shards", [1, 2], ids=["", "after a raise of shards"])
async def test_a_nightly_upload_takes_a_few_round_trips(api, meter, clock, shards):
    await api.define("abcde", policy="uniform", attribution="last_click")
    units, slates = list(map(str, range(60))), {}
    for visit in range(4):
        slates[visit] = [await api.slate(3, unit=unit) for unit in units]
        clock.advance(10.001)
    await api.change(shards=shards)
    bought = {"occurred_at": clock.text(-25)}
    lines = [
        order_item(unit, "1", arm=it["arm"], **bought) for unit, its in zip(units, slates[1], strict=True) for it in its
    ]
    clicks = [pull_item("short", slate[2], reward=1, occurred_at=clock.text(-26)) for slate in slates[0]]
    for items in (lines, [order_item(unit, "2", **bought) for unit in units], clicks, lines):
        with meter.at_most(calls=7 if shards == 1 else 18):
            assert {result["status"] for result in await api.batch(items)} <= {"recorded", "duplicate"}
    assert (await api.revenue()).keys() >= {slate[2]["pull_id"] for slate in slates[0]}


@pytest.mark.parametrize("kind", ["short", "void"])
async def test_a_batch_that_moves_many_orders_takes_several_commits(api, meter, clock, kind):
    await api.define(policy="uniform", attribution="last_click")
    pulls = {unit: await api.select_many(2, unit=unit) for unit in map(str, range(12))}
    clock.advance(1)
    for unit in pulls:
        await api.batch(order_item(unit, str(number), 0.5) for number in range(100))
    click = {"reward": 1, "occurred_at": clock.text(-0.5)}
    with meter.at_most(largest_commit=60):
        results = await api.batch(
            pull_item(kind, old, **click) if kind == "short" else pull_item(kind, new) for old, new in pulls.values()
        )
    assert [result["status"] for result in results] == ["recorded"] * 12
    assert await api.revenue() == {old["pull_id"]: 50 for old, _ in pulls.values()}


async def test_a_request_for_a_unit_with_a_long_history_reads_little_of_it(api, meter, clock, bot):
    for fields in ({}, {"arm": "b"}, {"occurred_at": clock.text(-6)}, {"occurred_at": clock.text(-100)}):
        with meter.at_most(calls=14, cells_read=30):
            ok(await api.order("bot", str(fields), **fields))
    with meter.at_most(calls=10, cells_read=30):
        await api.select(unit="bot")
    with meter.at_most(calls=14, cells_read=100):
        await api.batch(order_item("bot", str(number)) for number in range(90))


async def test_a_bot_is_voided_in_small_steps_and_its_orders_then_cost_nothing(api, meter, bot):
    with meter.at_most(largest_commit=700, calls_per_commit=20):
        assert ok(await api.post("/experiments/ads/void", json={"unit": "bot"})) == {"voided": len(bot)}
    with meter.at_most(calls=12, cells_read=20):
        assert ok(await api.order("bot", "1")) == {"status": "unattributed"}


async def test_a_bots_pulls_expire_in_small_steps(api, meter, clock, bot):
    clock.advance(2500)
    with meter.at_most(largest_commit=700, calls_per_commit=20):
        await api.worker.tick()
    assert [bucket for bucket in await api.buckets() if ":" in bucket] == []
