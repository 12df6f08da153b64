from math import log, sqrt

import pytest

from afterpull.offline import simulate
from studies.theorems import bounds, paper_world


def test_the_bounds_with_no_delay_match_values_worked_out_by_hand():
    found = bounds(paper_world(rounds=1000, kappa=0.5, delay=0, lost=0.5, means=(0.75, 0.25)))
    # Δ = 1/2 and q = 1/2, so each sum is 4 log T times its constant.
    short_term = 0.5 * sqrt(2 * 1000 * log(1000))
    assert found == pytest.approx([4 * constant * log(1000) + short_term for constant in (40 + 40, 325, 290)])


@pytest.mark.slow
def test_regret_grows_with_delay_and_stays_under_the_bounds():
    worlds = [paper_world(rounds=5_000, delay=delay, means=(0.9, 0.3)) for delay in (0, 1000)]
    prompt, late = (simulate(world, ["se", "pse"], runs=5) for world in worlds)
    assert all(prompt[policy].regret < late[policy].regret for policy in prompt)
    assert late["se"].regret < min(bounds(worlds[1])[:2]) and late["pse"].regret < bounds(worlds[1]).pse
