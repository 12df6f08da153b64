"""Any order of posting the same clicks, orders, refunds and voids gives what a plain reference gives."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from afterpull.commit.clock import to_text
from tests.harness import distant_store, one_store, order_item, pull_item

pytestmark = pytest.mark.anyio
WINDOW_MS, STEP_MS, ARMS = 95_000, 10_000, "abc"


@dataclass
class Shown:
    pull: dict
    time_ms: int
    clicks: list = field(default_factory=list)
    is_void: bool = False
    is_named: bool = False


@dataclass
class Line:
    event_id: str
    arm: str | None
    time_ms: int
    amounts: list  # by revision
    named: Shown | None


class Story:
    """What one user did, a step at a time."""

    def __init__(self, unit, rng):
        self.unit, self.rng, self.shown, self.lines = unit, rng, [], []

    async def step(self, api, now_ms):
        rng, recent = self.rng, [it for it in self.shown if now_ms - it.time_ms <= WINDOW_MS]
        match rng.choice(["select", "slate", "click", "click", "order", "lines", "void", "wait"]):
            case "select":
                self.shown.append(Shown(await api.select(unit=self.unit), now_ms))
            case "slate":
                self.shown += [Shown(pull, now_ms) for pull in reversed(await api.slate(2, unit=self.unit))]
            case "click" if recent:
                rng.choice(recent).clicks.append(now_ms)
            case "void" if unnamed := [it for it in recent if not it.is_named]:
                rng.choice(unnamed).is_void = True
            case "order":
                self._buy(None, now_ms, [it for it in recent if "slot" not in it.pull])
            case "lines":
                for arm in rng.sample(ARMS, 2):
                    self._buy(arm, now_ms, [it for it in recent if "slot" in it.pull and it.pull["arm"] == arm])

    def _buy(self, arm, now_ms, nameable):
        rng = self.rng
        if named := rng.choice([None, None, *[it for it in nameable if not it.is_void][-1:]]):
            named.is_named = True
        self.lines.append(Line(str(now_ms), arm, now_ms, rng.sample(range(9), rng.randint(1, 3)), named))

    def items(self):
        for it in self.shown:
            yield from (pull_item("short", it.pull, reward=1, occurred_at=to_text(time_ms)) for time_ms in it.clicks)
            yield from [pull_item("void", it.pull)] * it.is_void
        for line in self.lines:
            for revision, amount in enumerate(line.amounts):
                fields = {"revision": revision, "occurred_at": to_text(line.time_ms)}
                if line.named:
                    yield pull_item("long", line.named.pull, reward=amount, event_id=line.event_id, **fields)
                if revision and self.rng.random() < 0.5:
                    del fields["occurred_at"]  # a refund is often dated by its posting
                yield order_item(self.unit, line.event_id, amount, arm=line.arm, **fields)

    def pull_of(self, line, attribution):
        """The reference."""
        live = [
            it
            for it in self.shown
            if not it.is_void and 0 <= line.time_ms - it.time_ms <= WINDOW_MS and line.arm in (None, it.pull["arm"])
        ]
        clicks = sorted((time, number) for number, it in enumerate(live) for time in it.clicks if time < line.time_ms)
        by_rule = live[clicks[-1][1]] if clicks and attribution == "last_click" else live[-1] if live else None
        return line.named or by_rule


async def check(api, start_worker, clock, seed, attribution, users):
    rng, workers = random.Random(seed), [api, await start_worker(seed=seed)]
    terms = {"window_seconds": WINDOW_MS / 1000, "grace_seconds": 1000, "long_max": 1000}
    await api.define(ARMS, policy="uniform", unreported="zero", attribution=attribution, **terms)
    stories = [Story(f"user{number}", random.Random(rng.random())) for number in range(users)]
    clock.ms += 123
    for step in range(25):
        await asyncio.gather(*(story.step(rng.choice(workers), clock.ms) for story in stories))
        clock.ms += STEP_MS
        if seed % 2 and step in (8, 16):
            await api.change(shards=step // 4)

    items = [item for story in stories for item in story.items() for _ in range(rng.choice([1, 1, 2]))]
    rng.shuffle(items)
    while items:
        batches = [[items.pop() for _ in range(min(rng.choice([1, 5, 100]), len(items)))] for _ in workers]
        answers = await asyncio.gather(*(it.batch(batch) for it, batch in zip(workers, batches, strict=True)))
        assert all(it["code"] == 200 or "voided" in it["detail"] for results in answers for it in results)
        clock.ms += 7

    wanted, unattributed = Counter(), 0
    for story in stories:
        for line in story.lines:
            if shown := story.pull_of(line, attribution):
                wanted[shown.pull["pull_id"]] += line.amounts[-1]
            unattributed += not shown
    assert await api.revenue() == +wanted
    clock.advance(1200)
    stats = await api.stats()
    assert stats["unattributed"] == unattributed
    assert sum(arm["long_mean"] * arm["pulls"] for arm in stats["arms"].values()) == pytest.approx(wanted.total())


@one_store
@pytest.mark.parametrize(("seed", "attribution"), [(0, "last_click"), (1, "last_click"), (2, "last_pull")])
async def test_the_order_of_posting_does_not_matter(api, start_worker, clock, seed, attribution):
    await check(api, start_worker, clock, seed, attribution, users=30)


@distant_store
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 9))
async def test_nor_does_it_when_workers_race_on_a_distant_store(api, start_worker, clock, seed):
    await check(api, start_worker, clock, seed, "last_click", users=3 if seed % 3 else 30)
