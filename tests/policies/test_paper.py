"""The paper's algorithms against values worked out by hand."""

import math
from itertools import islice

import numpy as np
import pytest

from afterpull_policies.decide.policy import State
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.offline.environment import Rewards
from afterpull_policies.offline.simulator import Simulator
from tests.harness import evidence

RULES = Rules(kappa=0.5, horizon=1000)  # 2 log T = 13.8155
TOTALS = {
    "pulls": [12, 40],
    "short_count": [12, 40],
    "short_sum": [9, 10],
    "long_count": [4, 24],
    "long_sum": [2, 6],
    "pair_count": [4, 24],
    "pair_short": [3, 6],
    "pair_long": [2, 6],
}


def index(policy, rules=RULES, **totals):
    chosen = POLICIES[policy]
    numbers = chosen.index(chosen.assess(evidence(rules, **totals or TOTALS), None), State.initial(1, 2))
    return {name: pytest.approx(values[0].tolist(), abs=1e-4) for name, values in numbers.items()}


def test_the_printed_index_uses_pulls_with_both_rewards():
    # Radii: √(13.8155 / 4) = 1.8585 and √(13.8155 / 24) = 0.7587.
    assert index("ucb") == {"n": [4, 24], "mean": [1.25, 0.5], "lower": [-0.6085, -0.2587], "upper": [3.1085, 1.2587]}


def test_the_pooled_index_counts_each_reward_as_half_a_pull():
    # n = 16 / 2 and 64 / 2. Radii: 1.3141 and 0.6571.
    assert index("se:pooled") == {
        "n": [8, 32],
        "mean": [1.375, 0.5],
        "lower": [0.0609, -0.1571],
        "upper": [2.6891, 1.1571],
    }


@pytest.mark.parametrize("policy", ["ucb", "ucb:pooled"])
def test_at_kappa_0_the_short_reward_drops_out(policy):
    assert index(policy, Rules(horizon=1000))["upper"] == [0.5 + 1.8585, 0.25 + 0.7587]


def test_past_the_horizon_the_pulls_take_its_place():
    assert index("ucb", Rules(horizon=10))["upper"] == [0.5 + 1.4056, 0.25 + 0.5738]  # 2 log 52 = 7.9025


def test_opse_counts_a_missing_reward_as_1_above_and_0_below():
    bounds = index("opse", Rules(horizon=1000))  # radii: 1.0730 and 0.5877
    assert (bounds["lower"], bounds["upper"]) == (
        [2 / 12 - 1.0730, 6 / 40 - 0.5877],
        [10 / 12 + 1.0730, 22 / 40 + 0.5877],
    )


def test_ucb_takes_the_least_pulled_of_the_arms_with_no_evidence():
    ucb = POLICIES["ucb"]
    bounds = ucb.assess(evidence(pulls=[1, 3, 2, 2], long_count=[1, 0, 0, 0], long_sum=[1, 0, 0, 0]), None)
    assert ucb.probabilities(bounds, State.initial(1, 4), None).tolist() == [[0, 0, 0.5, 0.5]]


class Certain:
    """Both of an arm's rewards are always its value."""

    arm_names, window, unreported, kappa, rounds = ("good", "bad"), None, "ignore", 1.0, 10_000

    def __init__(self, values, delay=0):
        self.values, self.delay = np.array(values), delay

    def pull(self, first_round, arms, rng):
        return Rewards(self.values[arms], self.values[arms], np.full(arms.shape, float(self.delay)))


def pulls_of_bad_arm(policy, world, rounds):
    steps = Simulator(world, policy, runs=1, seed=0, exact=True).stretches()
    return sum(int(step.arms.sum()) for step in islice(steps, rounds))


@pytest.mark.parametrize(("delay", "sweeps"), [(0, 74), (100, 124)])
def test_the_round_at_which_se_drops_an_arm(delay, sweeps):
    # The means of r + f/κ differ by 1, so 2 √(2 log 10,000 / n) < 1 first holds at n = 74 (8 log T = 73.7).
    assert pulls_of_bad_arm("se", Certain([0.75, 0.25], delay), 400) == sweeps


@pytest.mark.parametrize(("values", "phase", "length"), [([1, 0], 1, 590), ([0.625, 0.5], 2, 2358)])
def test_the_length_of_pses_phases(values, phase, length):
    # Twice the radius is 0.353 after phase 1 and 0.177 after phase 2; the gaps are 2 and 0.25.
    assert length == math.ceil(math.log(10_000) * 2 ** (2 * phase + 4))
    assert pulls_of_bad_arm("pse", Certain(values), 2 * length + 100) == length


@pytest.mark.parametrize("policy", ["ucb", "se", "pse"])
def test_with_no_delay_pooled_is_the_printed_algorithm(policy):
    world = Certain([0.75, 0.25])
    assert pulls_of_bad_arm(policy, world, 1300) == pulls_of_bad_arm(f"{policy}:pooled", world, 1300)
