"""Any order of selects, rewards, signals, refunds, voids, new shards and clock steps gives a plain model's totals."""

import asyncio
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from afterpull_policies.evidence.signals import FURTHER
from tests.harness import Clock, assert_table_matches_totals, by_path, ok, refusal, running_worker

WINDOW, GRACE, RETENTION, STICKY = 60, 30, 180, 20

worker, unit, amount = st.integers(0, 1), st.sampled_from("uv"), st.sampled_from([0, 0.25, 0.5])
reward = st.tuples(st.sampled_from(["short", "long", "cart"]), worker, st.integers(0, 5), amount, st.booleans())
kind = st.sampled_from(["long", "cart"])
order = st.tuples(st.just("order"), worker, unit, st.sampled_from("12"), amount, st.integers(0, 2), kind)
steps = st.lists(
    st.one_of(
        st.tuples(st.just("select"), worker, st.none() | unit),
        reward,
        reward,
        order,
        st.tuples(st.just("void"), worker, st.integers(0, 5)) | st.tuples(st.just("void_unit"), worker, unit),
        # No sum of these falls in the moment between a pull's closing and its showing in stats.
        st.tuples(st.just("wait"), worker, st.sampled_from([5, 30, 60])),
        st.tuples(st.just("add_shards"), worker, st.integers(0, 3)),
    ),
    min_size=15,
    max_size=40,
)


@dataclass
class ModelPull:
    answer: dict
    unit: str | None
    age: int = 0
    void: bool = False
    rewards: dict = field(default_factory=dict)
    orders: dict = field(default_factory=dict)  # by kind and id: the revision and the amount

    def amount(self, kind):
        amounts = [amount for (of, _), (_, amount) in self.orders.items() if of == kind]
        return sum(amounts) if amounts else self.rewards.get(kind)

    @property
    def long(self):
        return self.amount("long")

    def report(self, kind, amount=None, backdated=False):
        if self.age > RETENTION:
            return 404
        if self.void:
            return 200 if kind == "void" else 409
        if self.amount(kind) is not None:
            return 200 if self.rewards.get(kind) == amount else 409
        if self.age > (WINDOW + GRACE if backdated or kind == "void" else WINDOW):
            return 410
        self.void = kind == "void"
        self.rewards[kind] = amount
        return 200

    def take_order(self, event, amount, revision):
        known = self.orders.get(event, (-1, None))
        if self.void or event[0] in self.rewards or (revision == known[0] and amount != known[1]):
            return 409
        self.orders[event] = max(known, (revision, amount), key=lambda it: it[0])
        return 200


class Model:
    def __init__(self, name, clock):
        self.name, self.clock, self.pulls, self.strays, self.shards = name, clock, [], {}, 1
        self.ordered_ms = {}

    def of(self, unit):
        return [pull for pull in reversed(self.pulls) if unit and pull.unit == unit and pull.age <= RETENTION]

    async def select(self, api, unit):
        answer, latest = await api.select(self.name, unit=unit), self.of(unit)[:1]
        repeats = [pull.answer["pull_id"] for pull in latest if pull.age < STICKY and not pull.void]
        assert repeats == [answer["pull_id"]] * answer["repeat"]
        self.pulls += [] if repeats else [ModelPull(answer, unit)]

    async def add_shards(self, api, more):
        self.shards += more
        await api.change(self.name, shards=self.shards)

    async def wait(self, api, seconds):
        self.clock.advance(seconds)
        for pull in self.pulls:
            pull.age += seconds
        await api.worker.tick()

    async def feedback(self, api, kind, back, *details):
        pull = self.pulls[-1 - back % len(self.pulls)]
        when = {"occurred_at": self.clock.text(-pull.age)} if details and details[1] else {}
        answer = await api.feedback(kind, pull.answer, *details[:1], **when)
        was_void = pull.void
        assert answer.status_code == pull.report(kind, *details)
        while pull.void and not was_void and pull.orders:
            self.reattribute(pull.unit, *pull.orders.popitem())

    def reattribute(self, unit, event, order):
        age = (self.clock.ms - self.ordered_ms[unit, event]) / 1000
        pull = next((it for it in self.of(unit) if age <= it.age <= age + WINDOW and not it.void), None)
        if pull and pull.age <= WINDOW + GRACE and event[0] not in pull.rewards:
            pull.orders[event] = order
        else:
            self.strays[unit, event] = order

    async def order(self, api, unit, event, amount, revision, kind):
        # An id is used for less time than anything is retained, so that when exactly it is forgotten plays no part.
        event = kind, f"{event}-{self.clock.ms // 170_000}"
        having = [pull for pull in reversed(self.pulls) if pull.unit == unit and event in pull.orders]
        if having and having[0].age > RETENTION:
            return
        pull = next(iter(having + [it for it in self.of(unit) if it.age <= WINDOW and not it.void]), None)
        body = {"experiment": self.name, "unit": unit, "event_id": event[1], "reward": amount, "revision": revision}
        answer = await api.post(f"/feedback/{kind}", json=body)
        if pull is None or (unit, event) in self.strays:
            known = self.strays.get((unit, event), (-1, None))
            if revision == known[0] and amount != known[1]:
                refusal(answer, 409)
            else:
                self.strays[unit, event] = max(known, (revision, amount))
                assert ok(answer) == {"status": "unattributed"}
        else:
            assert answer.status_code == pull.take_order(event, amount, revision)
            if answer.is_success:
                self.ordered_ms.setdefault((unit, event), self.clock.ms)

    async def void_unit(self, api, unit):
        voided = [pull for pull in self.of(unit) if not pull.void]
        assert ok(await api.post(f"/experiments/{self.name}/void", json={"unit": unit})) == {"voided": len(voided)}
        for pull in voided:
            pull.void = True


def expected(pulls, unreported):
    def mean(values):
        return pytest.approx(sum(values) / len(values)) if values else None

    shorts = [pull.rewards["short"] for pull in pulls if "short" in pull.rewards]
    longs = [min(pull.long, 1) for pull in pulls if pull.long is not None]
    closed = [pull for pull in pulls if pull.age > WINDOW + GRACE]
    zero = unreported == "zero"
    return {
        "pulls": len(pulls),
        "pending": sum(pull.age <= WINDOW + GRACE and pull.long is None for pull in pulls),
        "short_count": len(shorts),
        "long_count": len(longs),
        "short_mean": mean([pull.rewards.get("short", 0) for pull in pulls] if zero else shorts),
        "long_mean": mean([min(pull.long or 0, 1) for pull in closed] if zero else longs),
    }


async def play(connect, name, unreported, steps):
    model = Model(name, clock := Clock())
    terms = {"window_seconds": WINDOW, "grace_seconds": GRACE, "sticky_seconds": STICKY, "attribution": "last_pull"}
    terms["signals"] = {"cart": {}}
    workers = [running_worker(connect(), clock=clock, seed=seed) for seed in range(2)]
    async with workers[0] as one, workers[1] as two:
        await one.define("ab", name, policy="uniform", unreported=unreported, retention_seconds=RETENTION, **terms)
        for kind, number, *rest in [("select", 0, "u"), *steps]:
            api = (one, two)[number]
            await (getattr(model, kind)(api, *rest) if hasattr(model, kind) else model.feedback(api, kind, *rest))
        stats, snapshot = await two.stats(name), await two.worker.snapshot(name)
        table, cart = snapshot.of_arms.table, FURTHER[0]
        for number, (arm, shown) in enumerate(stats["arms"].items()):
            pulls = [it for it in model.pulls if it.answer["arm"] == arm and not it.void]
            wanted, carts = (
                expected(pulls, unreported),
                [it for pull in pulls if (it := pull.amount("cart")) is not None],
            )
            assert shown["signals"]["cart"]["count"] == len(carts)
            learned = [it[table.cells.arm == number].sum() for it in table.cells.of(cart)[:2]]
            assert learned == pytest.approx([len(carts), sum(min(it, 1) for it in carts)])
            assert {key: shown[key] for key in wanted} == wanted
        paths = sum(by_path(table, cart).values()) if cart in table.paths else 0
        assert paths == sum(bool(it.amount("cart")) for it in model.pulls if not it.void)
        assert stats["unattributed"] == len(model.strays)
        assert_table_matches_totals(snapshot.of_arms)
        await one.delete(f"/experiments/{name}")


def test_totals_match_a_plain_model(connect):
    names = map(str, itertools.count())

    @settings(max_examples=20)
    @given(st.sampled_from(["zero", "ignore"]), steps)
    def check(unreported, steps):
        asyncio.run(play(connect, next(names), unreported, steps))

    check()
