"""A unit's tree holds what a plain set would."""

import random
from contextlib import nullcontext

import pytest

from afterpull.commit import tree
from afterpull.commit.draft import Draft
from afterpull.commit.space import Space
from afterpull.commit.transaction import StaleError, Transaction
from afterpull.commit.unit_index import UnitIndex
from afterpull.store.keys import LAST, UNITS
from tests.harness import one_store

pytestmark = [pytest.mark.anyio, one_store]
UNIT = b"12345678"


class Step:
    def __init__(self, store, clock):
        self.transaction = Transaction(Space(store, "space"), clock)
        self.draft = Draft(self.transaction)
        self.index = UnitIndex(self.draft)

    async def scan(self, start=b"", stop=b"\xff", reverse=False):
        (keys,) = await self.draft.each([UNIT], lambda it: list(self.index.scan(it, start, stop, reverse=reverse)))
        return keys

    async def commit(self):
        await self.index.flush(0)
        await self.transaction.commit(self.draft.change)


@pytest.fixture
def begin(api, clock, monkeypatch):
    monkeypatch.setattr(tree, "MOST_KEYS", 4)

    async def begun():
        await (step := Step(api.worker.store, clock)).transaction.refresh()
        return step

    return begun


def key(number):
    return b"a%04d" % number


async def test_any_additions_and_removals_give_the_keys_of_a_set_and_leave_nothing_behind(api, begin):
    rng, plain = random.Random(0), set()
    for turn in range(25):
        step, first = await begin(), rng.randrange(1000)
        added = {key(rng.randrange(1000)) for _ in range(rng.choice([1, 10, 150]))}
        removed = set(map(key, range(first, first + rng.choice([0, 5, 400])))) if turn < 24 else plain | added
        step.index.add(UNIT, added)
        step.index.remove(UNIT, removed)
        plain = (plain | added) - removed
        start, stop = sorted(key(rng.randrange(1000)) for _ in range(2))
        within = sorted(it for it in plain if start <= it < stop)
        assert await step.scan(start, stop) == within
        await step.commit()
        assert await (await begin()).scan(start, stop, reverse=True) == within[::-1]
        assert await (await begin()).scan() == sorted(plain)
    assert await api.worker.store.buckets("space", UNITS, UNITS + LAST, 1) == []


async def test_a_commit_fails_if_a_key_has_appeared_in_a_range_that_it_read(begin):
    step = await begin()
    step.index.add(UNIT, map(key, range(0, 1000, 10)))
    await step.commit()
    for added, conflicts in ((range(900, 901), False), (range(501, 502), True), (range(502, 510), True)):
        reader, writer = await begin(), await begin()
        await reader.scan(key(500), key(505))
        reader.index.add(UNIT, [key(1), key(2)][conflicts:])
        writer.index.add(UNIT, map(key, added))
        await writer.commit()
        with pytest.raises(StaleError) if conflicts else nullcontext():
            await reader.commit()
