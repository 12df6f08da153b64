"""Short forms of the studies in studies/, and the behaviours that the model promises."""

import numpy as np
import pytest

from afterpull.offline import simulate
from afterpull.offline.simulating import environment_of
from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.inference import diagnosis
from afterpull_policies.inference.delay_curve import DelayCurve
from afterpull_policies.inference.summary import Summary
from afterpull_policies.inference.verdict import judge
from afterpull_policies.model.posterior import Posterior
from afterpull_policies.offline.simulator import Simulator
from studies.calibration import coverage

DAYS = {"kind": "lognormal", "median": 2000, "sigma": 1}


def scenario(shorts, longs, rounds=20_000, delay=DAYS, **terms):
    arms = [
        {"name": str(at), "short": short, "long": long, "delay": delay}
        for at, (short, long) in enumerate(zip(shorts, longs, strict=True))
    ]
    return {"rounds": rounds, "window": 50_000, "unreported": "zero", "arms": arms, **terms}


def verdict_on(evidence):
    return judge(Posterior(evidence))


def summarise(evidence):
    return Summary(Posterior(evidence))


def evidence_after(world, policy="uniform", runs=1):
    simulator = Simulator(environment_of(world), policy, runs, seed=0, table=True)
    for _ in simulator.stretches():
        pass
    return simulator.evidence()


@pytest.mark.parametrize(("name", "share"), [("ad-funnel", 0.25), ("clickbait", 0.5), ("reward-dependent", 0.5)])
@pytest.mark.slow
def test_it_beats_waiting(name, share):
    results = simulate(name, ["thompson", "wait"], runs=20)
    assert results["thompson"].regret < share * results["wait"].regret


@pytest.mark.slow
def test_clicks_that_point_the_wrong_way_cost_no_more_than_waiting_does():
    """It follows them until the first long rewards come, and then wins that back. So the two are level."""
    ours, waiting = simulate("misleading-short", ["thompson", "wait"], runs=20).values()
    assert ours.regret < waiting.interval[1]


def test_it_learns_from_clicks_before_any_purchase():
    world = scenario([0.05, 0.15], [0.01, 0.03], rounds=3000, delay={"kind": "fixed", "rounds": 5000})
    assert simulate(world, ["thompson"], runs=10)["thompson"].shares[-10:, 1].mean() > 0.7


@pytest.mark.parametrize(
    "world",
    [
        scenario([0, 0, 0], [0.02, 0.03, 0.06]),
        scenario([0.1, 0.2, 0.3], [0, 0, 0], kappa=0.5),
        scenario([0.1] * 3, [{"kind": "beta", "a": 2, "b": b, "chance": 0.05} for b in (800, 600, 200)]),
    ],
    ids=["only long rewards", "only short rewards", "revenue far below its maximum"],
)
def test_it_finds_the_best_arm_with(world):
    assert simulate(world, ["thompson"], runs=10)["thompson"].shares[-10:, 2].mean() > 0.9


def test_it_projects_the_long_mean_and_the_delays_long_before_the_window_closes():
    summary = summarise(evidence_after(scenario([0.2, 0.4], [0.05, 0.1], rounds=30_000)))
    assert summary.lifetime.long.value[0] == pytest.approx([0.05, 0.1], rel=0.1)
    assert (summary.lifetime.long.lower[0] < [0.05, 0.1]).all() and (summary.lifetime.long.upper[0] > [0.05, 0.1]).all()
    curve = DelayCurve.of(summary.posterior.exposures[LONG].delay, summary.posterior.evidence.rules)
    assert curve.quantile(0.5) == pytest.approx(2000, rel=0.1)
    assert summary.long_per(SHORT) == pytest.approx(0.25, rel=0.1)
    assert summary.beliefs.probability_best[0, 1] > 0.99


def test_equal_arms_whose_zeros_and_ones_come_in_opposite_order_get_no_winner_and_true_intervals():
    now, late = ({"kind": "fixed", "rounds": rounds} for rounds in (0, 3000))
    world = scenario([0.5] * 2, [0.5] * 2, rounds=2000, unreported="ignore")
    world["arms"][0] |= {"delay": now, "zero_delay": late}
    world["arms"][1] |= {"delay": late, "zero_delay": now}
    evidence = evidence_after(world)
    long = summarise(evidence).lifetime.long
    assert (long.lower < 0.5).all() and (long.upper > 0.5).all() and not verdict_on(evidence).decided.any()


@pytest.mark.parametrize("name", ["misleading-short", "reward-dependent"])
@pytest.mark.slow
def test_intervals_cover_the_long_mean(name):
    assert coverage(name, runs=5).min() >= 0.9


@pytest.mark.slow
def test_intervals_cover_the_long_mean_while_a_surge_of_pulls_reaches_a_fixed_delay():
    world = scenario([0.5, 0.4, 0.3], [0.2, 0.3, 0.4], window=8000, delay={"kind": "fixed", "rounds": 2100})
    assert coverage(world, runs=10).min() >= 0.9


def test_the_warnings_are_raised_only_by_their_causes():
    def signs(world):
        summary = summarise(evidence_after(world))
        return diagnosis.misleading_arm(summary), diagnosis.window_is_short(summary.posterior)[0]

    assert signs(scenario([0.2, 0.4], [0.05, 0.1])) == (None, False)
    assert signs(scenario([0.4, 0.2], [0.05, 0.1])) == ((0, 1), False)
    assert signs(scenario([0.2, 0.4], [0.05, 0.1], window=1500)) == (None, True)


@pytest.mark.parametrize("unreported", ["zero", "ignore"])
@pytest.mark.slow
def test_a_verdict_that_is_always_watched_seldom_names_one_of_equal_arms(unreported):
    world = scenario([0.3] * 3, [0.1] * 3, rounds=10_000, window=1000, unreported=unreported)
    simulator = Simulator(environment_of(world), "thompson", runs=100, seed=0)
    assert np.any([verdict_on(simulator.evidence()).decided for _ in simulator.stretches()], axis=0).mean() <= 0.05


def test_a_verdict_names_a_real_winner():
    verdict = verdict_on(evidence_after(scenario([0.3] * 3, [0.1, 0.2, 0.1], window=8000), runs=10))
    assert verdict.decided.all() and (verdict.leader == 1).all()


def test_one_arm_that_sells_among_many_that_never_do_is_believed_after_a_few_pulls():
    world = scenario([0] * 120, [0] * 119 + [1], rounds=1200, delay={"kind": "fixed", "rounds": 0})
    assert summarise(evidence_after(world)).beliefs.probability_best[0, -1] > 0.9
