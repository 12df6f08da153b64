"""What a holdout says that the bandit has earned."""

from collections import defaultdict

import pytest

from tests.harness import one_store, pull_item

pytestmark = [pytest.mark.anyio, one_store]


async def sell(api, clock, control, treated):
    """Every pull of each side earns that much. Returns the treated ones."""
    pulls = await api.select_many(1000)
    await api.batch(pull_item("long", it, reward=control if it["holdout"] else treated) for it in pulls)
    clock.advance(86_400)
    return [it for it in pulls if not it["holdout"]]


async def gain(api, signal="long"):
    return (await api.stats())["holdout"]["gain"][signal]


async def test_it_is_in_real_money_whatever_the_cap_and_kappa(api, clock):
    await api.define(holdout={"arm": "a", "share": 0.3}, long_max=50, cap_rewards=True, kappa=0.5, short_max=1)
    treated = await sell(api, clock, 400, 150)
    await api.reward_all(treated, lambda arm: 1, "short")
    money, clicks = await gain(api), await gain(api, "short")
    assert (money["pulls"], money["per_pull"]["estimate"]) == (len(treated), pytest.approx(-250))
    assert money["total"]["lower"] <= money["total"]["estimate"] == pytest.approx(-250 * len(treated))
    assert money["total"]["upper"] < 0 and clicks["total"]["estimate"] == pytest.approx(len(treated))


async def test_it_survives_a_change_of_share_and_shows_that_a_gain_is_old(api, clock):
    await api.define(holdout={"arm": "a", "share": 0.5}, long_max=100)
    early = await sell(api, clock, 10, 30)
    await api.change(holdout={"arm": "a", "share": 0})
    await sell(api, clock, 0, 99)
    await api.change(holdout={"arm": "a", "share": 0.1})
    late = await sell(api, clock, 80, 80)
    found = await gain(api)
    assert (found["pulls"], found["total"]["estimate"]) == (len(early + late), pytest.approx(20 * len(early)))
    assert [it["per_pull"]["estimate"] for it in found["periods"]] == [
        pytest.approx(20),
        None,
        pytest.approx(0, abs=1e-9),
    ]
    running = [it["running_total"] for it in found["periods"]]
    assert [it["estimate"] for it in running] == pytest.approx([20 * len(early)] * 3) and running[-1] == found["total"]

    await api.change(holdout={"arm": "b", "share": 0.1})
    assert await gain(api) == {"pulls": 0, "periods": []} | {
        it: found["periods"][1][it] for it in ("total", "per_pull")
    }


async def test_refunds_and_voids_are_taken_off(api, clock):
    await api.define(holdout={"arm": "a", "share": 0.5}, long_max=50, cap_rewards=True, window_seconds=10 * 86_400)
    treated = await sell(api, clock, 100, 200)
    await api.batch(pull_item("long", it, reward=70, revision=1) for it in treated)
    await api.batch([pull_item("void", treated[0])])
    clock.advance(50 * 86_400)
    assert (await gain(api))["total"]["estimate"] == pytest.approx(-30 * (len(treated) - 1))


@pytest.mark.parametrize("delays", [(0, 5), (5, 0)])
async def test_a_side_whose_rewards_are_only_slower_is_no_gain_or_loss(api, clock, delays):
    await api.define(holdout={"arm": "a", "share": 0.5}, window_seconds=60)
    due = defaultdict(list)
    for second in range(24):
        for pull in (await api.select_many(200))[::2]:
            due[second + delays[pull["holdout"]]].append(pull)
        await api.reward_all(due.pop(second, ()), lambda arm: 1)
        clock.advance(1)
    found = await gain(api)
    known = [it["per_pull"] for it in (found, *found["periods"]) if it["per_pull"]["estimate"] is not None]
    assert len(known) > 4 and all(abs(it["estimate"]) < 0.15 for it in known)


@pytest.mark.parametrize("is_control", [False, True])
async def test_a_side_without_any_reward_may_be_slower_until_its_first_pulls_close(api, clock, is_control):
    await api.define(holdout={"arm": "a", "share": 0.5}, window_seconds=60)
    pulls = await api.select_many(1_000)
    await api.reward_all([it for it in pulls[::2] if it["holdout"] == is_control], lambda arm: 1)
    clock.advance(30)
    assert (await gain(api))["total"]["estimate"] is None
    clock.advance(31)
    assert (await gain(api))["per_pull"]["estimate"] == pytest.approx(-0.5 if is_control else 0.5, abs=0.06)


async def test_there_is_no_gain_and_no_lift_while_zeros_are_missing(api, clock):
    await api.define(unreported="ignore", holdout={"arm": "a", "share": 0.5}, window_seconds=60)
    pulls = await api.select_many(1_000)
    await api.reward_all(pulls[::5], {"a": 0.2, "b": 0.9}.get)
    clock.advance(600)
    stats = await api.stats()
    assert "zeros_missing" in str(stats["warnings"])
    assert stats["holdout"]["lift"]["estimate"] is stats["holdout"]["gain"]["long"]["total"]["estimate"] is None
