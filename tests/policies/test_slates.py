"""Slates, offline."""

from dataclasses import replace

import numpy as np
import pytest

from afterpull.offline import InputError, simulate
from afterpull.offline.simulating import environment_of
from afterpull_policies.decide.chooser import Chooser
from afterpull_policies.decide.decision import Decision
from afterpull_policies.decide.policy import State
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.offline.simulator import Simulator
from studies.calibration import CONTESTS, contest, share_with_a_winner

WORLD = contest([0.05, 0.1, 0.15, 0.2, 0.3, 0.02], rounds=150, slots=[0.5, 1, 0.25])


@pytest.mark.parametrize("policy", ["thompson", "uniform"])
@pytest.mark.parametrize("floor", [0, 0.2])
@pytest.mark.parametrize("eligible", [None, np.array([[1, 0, 1, 1, 1, 1]], bool)])
def test_a_propensity_is_how_often_the_arm_is_in_the_slot(policy, floor, eligible):
    simulator = Simulator(environment_of(WORLD), "uniform", runs=1, seed=0, table=True)
    for _ in simulator.stretches():
        pass
    evidence, new_arms = simulator.evidence(), np.arange(6)[None] >= 4
    chooser = Chooser(POLICIES[policy], State.initial(1, 6), np.random.default_rng(0), new_arms)
    chooser.observe(replace(evidence, rules=replace(evidence.rules, explore_floor=floor)))
    decision = Decision(eligible, slots=3)
    arms, propensities = (part[0] for part in chooser.draw_slates(40_000, decision))
    frequencies = np.array([np.bincount(slot, minlength=6) for slot in arms.T]) / len(arms)
    assert np.abs(frequencies[np.arange(3), arms] - propensities).max() < 0.01
    assert (np.diff(np.sort(arms)) > 0).all() and (eligible is None or eligible[0, arms].all())
    lone = chooser.draw_slates(1, decision)
    assert lone.propensities[0, 0] == pytest.approx(
        chooser.slot_probabilities(decision)[0, np.arange(3), lone.arms[0, 0]]
    )


def test_regret_is_against_the_best_assignment():
    best, average = 0.3 + 0.5 * 0.2 + 0.25 * 0.15, 1.75 * 0.82 / 6
    assert simulate(WORLD, ["uniform"], runs=200)["uniform"].regret == pytest.approx(150 * (best - average), rel=0.02)
    with pytest.raises(InputError, match="cannot fill slates"):
        simulate(WORLD, ["ucb"])


@pytest.mark.slow
def test_a_catalogue_of_1000_items_with_100_eligible_at_a_time():
    rng = np.random.default_rng(0)
    world = contest((0.03 * rng.lognormal(0, 0.7, 1000)).clip(0, 0.3).tolist(), rounds=12_000, slots=[1, 0.6, 0.4, 0.3])
    for arm in world["arms"]:
        arm["short"] = 3 * arm["long"]
    world["contexts"] = [{"eligible": rng.choice(1000, 100, replace=False).astype(str).tolist()} for _ in range(300)]
    ours, even = simulate(world, ["thompson", "uniform"], runs=1).values()
    assert ours.regret - ours.curve[-21].value < 0.45 * (even.regret - even.curve[-21].value)


@pytest.mark.slow
def test_identical_arms_in_unequal_slots_seldom_get_a_winner():
    assert share_with_a_winner(CONTESTS["3 arms in 2 slots"], experiments=60, every=1000) <= 0.05
