"""Stats of arms that are compared only through other arms."""

import numpy as np
import pytest

from afterpull_policies.inference.summary import Summary
from afterpull_policies.model.posterior import Posterior
from studies.calibration import all_rates, contest, looks

RATE, POORER, RUNS = 0.3, 0.6, 40
# Four equal arms. Two meet richer visitors than the other two, and one request in 41 links the pairs.
OFFERS = [
    {"eligible": ["0", "1"], "weight": 20},
    {"eligible": ["1", "2"], "weight": 1},
    {"eligible": ["2", "3"], "weight": 20, **all_rates(POORER, 4)},
]
UNDER_AVERAGE_CONDITIONS = RATE * (21 + 20 * POORER) / 41


@pytest.mark.parametrize("rounds", [4_000, pytest.param(60_000, marks=pytest.mark.slow)])
def test_equal_arms_with_a_thin_link_between_them_are_not_told_apart(rounds):
    world = contest([RATE] * 4, rounds=rounds, window=rounds, contexts=OFFERS)
    summary = Summary(Posterior(*looks(world, "uniform", 0, [rounds], RUNS)))
    for _, lower, upper in (summary.lifetime.short, summary.current.long):
        assert np.mean((lower < UNDER_AVERAGE_CONDITIONS) & (upper > UNDER_AVERAGE_CONDITIONS)) >= 0.9
        assert np.mean(upper - lower) < 20 / np.sqrt(rounds)
    assert 0.3 < summary.beliefs.probability_best[:, 2:].sum(axis=-1).mean() < 0.7  # the poorer pair is as likely best
