"""Any interleaving of selects, rewards, repeats and clock steps gives the totals of a plain model."""

import asyncio
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import Clock, running_worker

WINDOW, GRACE, RETENTION = 60, 30, 180

worker = st.integers(0, 1)
reward = st.tuples(
    st.sampled_from(["short", "long"]), worker, st.integers(0, 5), st.sampled_from([0, 0.5, 1]), st.booleans()
)
steps = st.lists(
    st.one_of(
        st.tuples(st.just("select"), worker),
        reward,
        reward,
        st.tuples(st.just("void"), worker, st.integers(0, 5)),
        # No sum of these falls in the moment between a pull's closing and its showing in stats.
        st.tuples(st.just("wait"), worker, st.sampled_from([5, 30, 60])),
    ),
    min_size=15,
    max_size=40,
)


@dataclass
class ModelPull:
    answer: dict
    age: int = 0
    void: bool = False
    rewards: dict = field(default_factory=dict)

    def report(self, kind, amount=None, backdated=False):
        if self.age > RETENTION:
            return 404
        if self.void:
            return 200 if kind == "void" else 409
        if kind in self.rewards:
            return 200 if self.rewards[kind] == amount else 409
        if self.age > (WINDOW + GRACE if backdated or kind == "void" else WINDOW):
            return 410
        self.void = kind == "void"
        self.rewards[kind] = amount
        return 200


def expected(pulls, unreported):
    def mean(values):
        return pytest.approx(sum(values) / len(values)) if values else None

    shorts, longs = ([pull.rewards[kind] for pull in pulls if kind in pull.rewards] for kind in ("short", "long"))
    closed = [pull for pull in pulls if pull.age > WINDOW + GRACE]
    zero = unreported == "zero"
    return {
        "pulls": len(pulls),
        "pending": sum(pull.age <= WINDOW + GRACE and "long" not in pull.rewards for pull in pulls),
        "short_count": len(shorts),
        "long_count": len(longs),
        "short_mean": mean([pull.rewards.get("short", 0) for pull in pulls] if zero else shorts),
        "long_mean": mean([pull.rewards.get("long", 0) for pull in closed] if zero else longs),
    }


async def play(connect, name, unreported, steps):
    clock, pulls = Clock(), []
    async with running_worker(connect(), clock=clock) as one, running_worker(connect(), clock=clock) as two:
        await one.define("ab", name, window_seconds=WINDOW, grace_seconds=GRACE, unreported=unreported)
        for kind, number, *rest in [("select", 0), *steps]:
            api = (one, two)[number]
            if kind == "select":
                pulls.append(ModelPull(await api.select(name)))
            elif kind == "wait":
                clock.advance(rest[0])
                for pull in pulls:
                    pull.age += rest[0]
                await api.worker.tick()
            else:
                pull, details = pulls[-1 - rest[0] % len(pulls)], rest[1:]
                when = {"occurred_at": clock.text(-pull.age)} if details and details[1] else {}
                answer = await api.feedback(kind, pull.answer, *details[:1], **when)
                assert answer.status_code == pull.report(kind, *details)
        for arm, stats in (await two.stats(name))["arms"].items():
            model = expected([pull for pull in pulls if pull.answer["arm"] == arm and not pull.void], unreported)
            assert {key: stats[key] for key in model} == model
        await one.delete(f"/experiments/{name}")


def test_totals_match_a_plain_model(connect):
    names = map(str, itertools.count())

    @settings(max_examples=30)
    @given(st.sampled_from(["zero", "ignore"]), steps)
    def check(unreported, steps):
        asyncio.run(play(connect, next(names), unreported, steps))

    check()
