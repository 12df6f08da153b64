"""Short forms of the study of truth, and what the policy does in such traffic."""

import numpy as np
import pytest

from afterpull.offline import simulate
from afterpull_policies.evidence.signals import LONG, REFUND
from afterpull_policies.inference.band import Band
from afterpull_policies.inference.summary import Summary
from afterpull_policies.inference.verdict import judge
from afterpull_policies.model.posterior import Posterior
from studies.calibration import contest, looks
from studies.truth import CASES, DAY, HOUR, MINUTE, examine, fixed, looks_at, retrieval


def at(name, *times, runs=20):
    return examine(CASES[name]._replace(looks=np.array(times)), runs)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_stats_are_true(name):
    found = examine(CASES[name]._replace(looks=CASES[name].looks[::6]), runs=100)
    assert found.coverage.mean(axis=0).min() >= 0.9 and found.coverage.min() >= 0.85
    assert max(found.false.values()) <= 0.05


def test_a_rate_that_has_had_events_is_above_zero_however_unsure_its_level():
    three_of_eleven = Band(*np.array([0.27, 0.1, 0.57]))
    assert three_of_eleven.times(np.ones(1), np.ones(1)).lower == pytest.approx(0.1 * np.exp(-1.96), rel=1e-3)


def test_a_reward_that_comes_on_day_30_is_unknown_on_day_28_and_known_on_day_36():
    found = at("retention on day 30", 28 * DAY, 36 * DAY)
    assert found.coverage[0, 1] == 1 and found.width[0, 1] > 3 and found.width[1, 1] < 0.4 and found.best[1] > 0.9
    assert not any(found.false.values())


def test_an_arm_with_a_longer_trial_is_not_given_up():
    found = at("trials of 7 and 14 days", 13 * DAY)
    assert found.coverage[0, 1] >= 0.9 and found.best[0] > 0.25


def test_late_clicks_are_projected_and_prompt_ones_are_soon_known():
    assert at("late clicks on e-mails", HOUR).coverage[0, 0] >= 0.9
    assert at("prompt clicks", 5 * MINUTE).width[0, 0] < 0.55


def test_a_few_early_pulls_do_not_make_long_delays_seem_ruled_out():
    case = CASES["late clicks on e-mails"]
    case = case._replace(pulls=np.r_[0, 1, 2, 8 * DAY + case.pulls], looks=np.array([8 * DAY + HOUR]))
    assert examine(case, runs=20).coverage[0, 0] >= 0.9


def test_an_arm_whose_sales_come_back_does_not_win():
    found = at("refunds", 15 * DAY, 35 * DAY)
    assert found.false["winner"] == 0 and found.coverage[:, 1].min() >= 0.9 and found.winners[1] > 0.8


def test_short_rewards_that_are_all_0_favour_no_arm():
    world = contest([0.05, 0.15], rounds=3_000, window=3_000)
    world["arms"] = [arm | {"short": 0, "delay": fixed(10)} for arm in world["arms"]]
    assert Summary(Posterior(*looks(world, "uniform", 0, [3_000], runs=10))).beliefs.probability_best[:, 1].min() > 0.9


def test_the_first_draws_are_a_fair_sample_of_all():
    """Slates and contexts read only those."""
    case = CASES["prompt clicks"]
    case = case._replace(arms=[arm | {"delay": fixed(DAY)} for arm in case.arms], looks=np.array([HOUR]))
    draws = Posterior(*looks_at(case, runs=5)).beliefs(np.random.default_rng(0), 4096).draws
    first, whole = (np.mean(it.argmax(axis=1) == 1) for it in (draws[..., :128], draws))
    assert first == pytest.approx(whole, abs=0.05) and whole > 0.05


@pytest.mark.slow
def test_a_reward_on_day_30_of_35_costs_less_than_waiting():
    world = contest([0.1, 0.15, 0.2], rounds=45_000, window=10_500)
    world["arms"] = [arm | {"short": 0, "delay": fixed(9_000)} for arm in world["arms"]]
    results = simulate(world, ["thompson", "wait"], runs=10)
    assert results["thompson"].regret < results["wait"].regret


@pytest.mark.slow
def test_an_ad_is_not_blamed_for_the_poor_queries_that_retrieve_it():
    (evidence,) = looks(retrieval(), "thompson", 0, [40_000])
    draws = Posterior(evidence).beliefs(np.random.default_rng(0)).draws[0]
    assert np.mean(draws[0] > draws[1]) > 0.8


def test_refunds_that_an_earlier_format_took_off_the_sums_are_allowed_for():
    case = CASES["refunds"]._replace(looks=np.array([40 * DAY, 50 * DAY]))
    evidence = looks_at(case, runs=10)
    table = next(evidence).table
    table.cells.writable(LONG)[1::2] -= table.cells.event_sums.pop(REFUND)[1::2]  # the amounts
    table.timings.pop(REFUND)
    table.refunds_since = 40 * DAY
    summary = Summary(posterior := Posterior(next(evidence)))
    assert summary.current.long.value.mean(axis=0) == pytest.approx([0.036, 0.045], rel=0.06)
    assert not posterior.present.accepted.epoch.any() and (judge(posterior).leader == 1).all()


@pytest.mark.slow
def test_a_few_hundred_offers_are_allowed_for_at_every_age():
    """There are too many for all to have levels of their own, and few enough that some could."""
    rng, queries = np.random.default_rng(0), []
    for is_poor in [True, False] * 500:
        offer = rng.choice(range(1, 12), 3, replace=False)
        offer[0] *= rng.random() > (0.8 if is_poor else 0.1)
        queries.append({"eligible": list(map(str, offer)), "long": [0.15 if is_poor else 1] * 12})
    world = contest([0.45] + [0.3] * 11, rounds=16_000, contexts=queries)
    for evidence in looks(world, "thompson", 2, [4_000, 8_000, 12_000, 16_000]):
        assert Summary(Posterior(evidence)).lifetime.long.upper[0, 0] > 0.2  # of 0.26, where the plain mean is 0.11
