"""Short forms of the studies of signals, guardrails and the gain."""

import numpy as np
import pytest

from afterpull.offline import InputError, simulate
from afterpull_policies.model.posterior import Posterior
from studies import gain, guardrails
from studies.funnels import built_in, unposted
from tests.policies.test_thompson import evidence_after


def step(name, chance, delay, after=None, **rest):
    return {"name": name, "chance": chance, "after": after, "delay": {"kind": "fixed", "rounds": delay}, **rest}


def funnel(*signals, rounds=6000):
    arms = [{"name": str(at)} for at in range(len(signals[0]["chance"]))]
    return {"rounds": rounds, "window": 50_000, "unreported": "zero", "arms": arms, "signals": signals}


def test_the_order_and_the_links_are_learned_whatever_the_order_of_the_names():
    world = funnel(
        step("hover", [0.3, 0.1], 300),
        step("short", [0.5, 0.5], 10),
        step("cart", [0.3, 0.5], 100, "short"),
        step("view", [0.9, 0.9], 0),
        step("long", [0.5, 0.5], 1000, "cart", otherwise=0.05),
    )
    posterior = Posterior(evidence := evidence_after(world, runs=4))
    names, numbers = evidence.rules.names, evidence.rules.numbers
    assert [names[it] for it in posterior.funnel.order] == ["view", "short", "cart", "hover", "long"]
    shares = [posterior.funnel.following(numbers[it]).mean() for it in ("cart", "hover")]
    assert shares == pytest.approx([0.2 * 0.45 / (0.2 * 0.45 + 0.05), 0], abs=0.05)


@pytest.mark.slow
def test_until_a_sale_it_follows_the_deepest_step_and_not_an_unwanted_one():
    world = funnel(
        step("short", [0.5, 0.3, 0.3], 0),
        step("cart", [0.1, 0.6, 0.3], 20, "short"),
        step("complaint", [0.1, 0.1, 0.9], 50, "cart", at_most=0.9),
        step("long", [0.5] * 3, 9000, "cart"),
        rounds=3000,
    )
    assert simulate(world, ["thompson"], runs=1)["thompson"].shares[-20:, 1].mean() > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("terms", [{"limit": 0.3, "delay": 10, "prompt": 0.1}, {"limit": 0.005, "size": 0.02}])
def test_a_floor_allows_for_a_second_wave_and_for_rare_large_amounts(terms):
    case = guardrails.Case(**terms, is_floor=True)
    assert np.isfinite(guardrails.stops(case, case.limit, 30, runs=200)).mean() <= 0.05


@pytest.mark.slow
def test_a_simulation_obeys_a_guardrail():
    world = funnel(
        step("short", [0, 0], 0), step("stop", [0.3, 0], 20, at_most=0.1), step("long", [0.5, 0.1], 0), rounds=500
    )
    for result in simulate(world, ["uniform", "se"], runs=1).values():
        assert result.shares[-50:, 0].max() == 0 == result.regret


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        ([step("short", [1], 0)], "'long'"),
        ([step("long", [1], 0, "short"), step("short", [1], 0)], "listed before"),
        ([step("short", [1], 0), step("long", [1, 1], 0)], "each of the 1 arms"),
        ([step("short", [1], 0, value=2), step("long", [1], 0)], "takes none"),
    ],
)
def test_a_bad_funnel_is_refused(signals, cause):
    with pytest.raises(InputError, match=cause):
        simulate(funnel(*signals), ["uniform"])


@pytest.mark.slow
def test_a_cart_that_shows_the_bait_halves_the_regret():
    world = built_in()["cart-shows-bait"] | {"rounds": 40_000}
    told, untold = (simulate(it, ["thompson"], runs=4)["thompson"].regret for it in (world, unposted(world)))
    assert told < untold / 2


@pytest.mark.slow
def test_a_change_in_a_step_that_leads_to_sales_is_followed_before_the_sales_show_it():
    world = funnel(
        step("short", [0.5] * 2, 0), step("cart", [0.6, 0.4], 10, "short"), step("long", [0.5] * 2, 4000, "cart")
    )
    world |= {"rounds": 14_000, "drift": [{"round": 10_000, "signals": {"cart": [0.2, 1]}}]}
    assert simulate(world, ["thompson"], runs=6)["thompson"].shares[-10:, 1].mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        guardrails.Case(0.05),
        guardrails.Case(0.05, delay=5),
        guardrails.Case(0.0005, size=0.02),
        guardrails.Case(0.6, is_floor=True),
    ],
)
def test_a_guardrail_seldom_stops_an_arm_at_its_limit_and_soon_one_well_past_it(case):
    assert np.isfinite(guardrails.stops(case, case.limit, 40)).mean() <= 0.05
    assert np.median(guardrails.stops(case, case.breach, 10)) <= (2 + case.delay) * case.fixed_size


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["heavy-tailed orders", "repeat users, a few of them very busy", "all of these at once"]
)
def test_the_gains_intervals_cover_the_truth(name):
    assert min(gain.coverage(gain.CASES[name], runs=100)[:2]) >= 0.9
