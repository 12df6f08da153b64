"""The HTTP service and the simulator, given the same rewards and delays, see and decide the same."""

import math
from collections import defaultdict

import numpy as np
import pytest

from afterpull.offline.simulating import environment_of
from afterpull_policies.algorithms.catalog import POLICIES
from afterpull_policies.offline.simulate import Simulator
from tests.harness import ok, one_store

pytestmark = pytest.mark.anyio
ROUNDS, WINDOW = 400, 128


@one_store
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("unreported", ["ignore", "zero"])
async def test_same_evidence_and_decisions(api, clock, policy, unreported):
    delay = {"kind": "geometric", "mean": 15}
    arms = [
        {"name": str(mean), "short": mean, "long": mean, "delay": delay, "lost": 0.05} for mean in (0.05, 0.5, 0.95)
    ]
    world = environment_of({"rounds": ROUNDS, "kappa": 0.5, "window": WINDOW, "unreported": unreported, "arms": arms})
    terms = {"kappa": 0.5, "short_max": 1, "horizon": ROUNDS, "window_seconds": WINDOW, "unreported": unreported}
    await api.define(world.arm_names, policy=policy, **terms)

    simulator, due, now = Simulator(world, policy, runs=1, seed=0, exact=True, history=True), defaultdict(list), 0
    for step in simulator.steps():
        # One round is one second. The service's clock stands still within a batch, so pulls are single here.
        for row in range(len(step.arms)):
            pull = await api.select()
            assert (pull["arm"], pull["propensity"]) == (world.arm_names[step.arms[row, 0]], step.propensities[row, 0])
            short, long, wait = (float(part[row, 0]) for part in step.posted)
            due[now].append(("short", pull, short))
            due[now + wait].append(("long", pull, long))
            for kind, rewarded, reward in due.pop(now):
                assert math.isnan(reward) or ok(await api.feedback(kind, rewarded, reward))
            clock.advance(1)
            now += 1

    tallies, _, now_ms = await api.engine.snapshot("ads")
    live, offline = tallies.evidence(tallies.experiment.live, now_ms, history=True), simulator.evidence()
    np.testing.assert_allclose(live.totals, offline.totals)
    np.testing.assert_allclose(live.history.delays, offline.history.delays)
