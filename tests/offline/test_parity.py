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

    simulator, due, now = Simulator(world, policy, runs=1, seed=0, exact=True, periods=True), defaultdict(list), 0
    for step in simulator.stretches():
        # One round is one second. The service's clock stands still within a batch, so pulls are single here.
        for row in range(len(step.arms)):
            pull = await api.select()
            assert pull["arm"] == world.arm_names[step.arms[row, 0]]
            assert pull["propensity"] == pytest.approx(step.propensities[row, 0], rel=1e-5)
            short, long, wait = (float(part[row, 0]) for part in step.posted)
            due[now].append(("short", pull, short))
            due[now + wait].append(("long", pull, long))
            for kind, rewarded, reward in due.pop(now):
                assert math.isnan(reward) or ok(await api.feedback(kind, rewarded, reward))
            clock.advance(1)
            now += 1

    snapshot = await api.worker.snapshot("ads")
    live, offline = snapshot.evidence(snapshot.experiment.live), simulator.evidence()
    np.testing.assert_allclose(live.totals, offline.totals)
    np.testing.assert_allclose(live.delays, offline.delays)
    np.testing.assert_array_equal(live.periods.keys, offline.periods.keys)
    np.testing.assert_allclose(live.periods.table, offline.periods.table, atol=1e-9)
    np.testing.assert_allclose(live.periods.arrivals, offline.periods.arrivals)
