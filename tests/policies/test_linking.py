"""Stats of arms that are compared only through other arms."""

import numpy as np
import pytest

from afterpull_policies.inference.summary import Summary
from afterpull_policies.model.posterior import Posterior
from studies.calibration import all_rates, contest, looks

RATE, POORER, RUNS = 0.3, 0.6, 6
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
    summaries = [Summary(Posterior(*looks(world, "uniform", seed, [rounds]))) for seed in range(RUNS)]
    for bands in ([it.lifetime.short for it in summaries], [it.current.long for it in summaries]):
        _, lower, upper = np.swapaxes(bands, 0, 1)
        assert np.mean((lower < UNDER_AVERAGE_CONDITIONS) & (upper > UNDER_AVERAGE_CONDITIONS)) > 0.8
        assert np.mean(upper - lower) < 20 / np.sqrt(rounds)
    assert (
        np.mean([it.beliefs.probability_best[0, 2:].sum() for it in summaries]) > 0.05
    )  # the poorer pair is not ruled out
