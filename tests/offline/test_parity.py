"""The HTTP service and the simulator, given the same rewards and delays, see and decide the same."""

import math
from collections import defaultdict

import numpy as np
import pytest

from afterpull.offline.simulating import environment_of
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.offline.simulator import Simulator
from tests.harness import assert_same_table, ok, one_store

pytestmark = pytest.mark.anyio
ROUNDS, WINDOW = 400, 128


@one_store
@pytest.mark.parametrize("policy", [it if it == "ucb" else pytest.param(it, marks=pytest.mark.slow) for it in POLICIES])
@pytest.mark.parametrize("unreported", ["ignore", "zero"])
async def test_same_evidence_and_decisions(api, clock, policy, unreported):
    delay = {"kind": "geometric", "mean": 15}
    arms = [
        {"name": str(mean), "short": mean, "long": mean, "delay": delay, "lost": 0.05} for mean in (0.05, 0.5, 0.95)
    ]
    world = environment_of({"rounds": ROUNDS, "kappa": 0.5, "window": WINDOW, "unreported": unreported, "arms": arms})
    terms = {"kappa": 0.5, "short_max": 1, "horizon": ROUNDS, "window_seconds": WINDOW, "unreported": unreported}
    await api.define(world.arm_names, policy=policy, **terms)

    simulator, due, now = Simulator(world, policy, runs=1, seed=0, exact=True, table=True), defaultdict(list), 0
    for step in simulator.stretches():
        # One round is one second. The service's clock stands still within a batch, so pulls are single here.
        for row in range(len(step.arms)):
            pull = await api.select()
            assert pull["arm"] == world.arm_names[step.arms[row, 0]]
            assert pull["propensity"] == pytest.approx(step.propensities[row, 0], rel=1e-5)
            short, long, wait = (float(part[row, 0]) for part in step.posted[:3])
            due[now].append(("short", pull, short))
            due[now + wait].append(("long", pull, long))
            for kind, rewarded, reward in due.pop(now):
                assert math.isnan(reward) or ok(await api.feedback(kind, rewarded, reward))
            clock.advance(1)
            now += 1

    snapshot = await api.worker.snapshot("ads")
    live, offline = snapshot.evidence(snapshot.experiment.live), simulator.evidence()
    np.testing.assert_allclose(live.totals, offline.totals)
    assert_same_table(live.table, offline.table)


@one_store
@pytest.mark.parametrize("slots", [[], [0.5, 1]], ids=["single pulls", "slates"])
@pytest.mark.slow
async def test_same_context_model_and_decisions(api, clock, slots):
    """The service's learner is woken when the simulator's has fitted."""
    delay = {"kind": "geometric", "mean": 15}
    arms = [{"name": name, "short": 0.5, "long": 0.3, "delay": delay} for name in "abc"]
    contexts = [
        {"context": {"side": side, "size": size}, "short": [size, 1, 1 / size]} for side, size in (("l", 2), ("r", 0.5))
    ]
    world = {"rounds": 250, "window": 64, "unreported": "zero", "arms": arms, "contexts": contexts, "slots": slots}
    await api.define("abc", window_seconds=64)
    simulator, due, published = Simulator(environment_of(world), "thompson", runs=1, seed=0), defaultdict(list), None
    for now, arms, propensities, posted, visits in simulator.stretches():
        if simulator.context_model is not published:
            published = simulator.context_model
            await api.learn()
        asked = {"context": visits.contexts[0]}
        pulls = await api.slate(len(slots), **asked) if slots else [await api.select(**asked)]
        assert [pull["arm"] for pull in pulls] == ["abc"[arm] for arm in arms[:, 0]]
        assert [pull["propensity"] for pull in pulls] == pytest.approx(propensities[:, 0], rel=1e-5)
        for pull, short, long, wait in zip(pulls, *(part[:, 0].tolist() for part in posted[:3]), strict=True):
            due[now].append(("short", pull, short))
            due[now + wait].append(("long", pull, long))
        for kind, rewarded, reward in due.pop(now):
            assert math.isnan(reward) or ok(await api.feedback(kind, rewarded, reward))
        clock.advance(1)
    live = (await api.worker.snapshot("ads")).published.model
    np.testing.assert_allclose(live.weights, published.weights, atol=1e-3)


@one_store
@pytest.mark.slow
async def test_same_evidence_and_decisions_with_signals(api, clock):
    def step(name, chance, mean, **rest):
        return {"name": name, "chance": chance, "delay": {"kind": "geometric", "mean": mean}, **rest}

    signals = [step("short", [0.5, 0.8], 2), step("cart", [0.7, 0.3], 6, after="short", value=0.2)]
    signals += [step("complaint", [0.1, 0.3], 9, value=-0.5), step("long", [0.6, 0.6], 15, after="cart")]
    arms = [{"name": "a"}, {"name": "b"}]
    world = environment_of({"rounds": 250, "window": WINDOW, "unreported": "zero", "arms": arms, "signals": signals})
    await api.define(window_seconds=WINDOW, signals={it.name: {"value": it.value} for it in world.further_signals})
    simulator, due, now = Simulator(world, "thompson", runs=1, seed=0), defaultdict(list), 0
    for _, arms, propensities, posted, _ in simulator.stretches():
        events = {"short": (posted.short, posted.short_delay), "long": (posted.long, posted.delay), **posted.signals}
        for row in range(len(arms)):
            pull = await api.select()
            assert (pull["arm"], pull["propensity"]) == (
                "ab"[arms[row, 0]],
                pytest.approx(propensities[row, 0], rel=1e-5),
            )
            for kind, (amount, delay) in events.items():
                due[now + delay[row, 0]] += [(kind, pull)] * bool(amount[row, 0] > 0)
            for kind, rewarded in due.pop(now, ()):
                ok(await api.feedback(kind, rewarded, 1))
            clock.advance(1)
            now += 1
    assert_same_table((await api.worker.snapshot("ads")).of_arms.table, simulator.evidence().table)
