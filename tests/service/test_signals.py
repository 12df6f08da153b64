"""Further signals: what they take, how they count, and what is learned from them."""

import numpy as np
import pytest

from afterpull.experiments import backup
from afterpull.offline import replay
from afterpull.offline.options import LogOptions
from afterpull.offline.reading import read_log
from afterpull.store.urls import store_at
from tests.harness import assert_table_matches_totals, ok, one_store, order_item, pull_item, refusal

pytestmark = pytest.mark.anyio


async def carts(api):
    """By pull id."""
    return {
        it["pull_id"]: it["signals"]["cart"]["reward"] for it in await api.rows() if "cart" in (it["signals"] or {})
    }


async def shop(api, clock, rates, rounds, count=500, **asked):
    """`rates` gives a pull's chance of each signal. Each is drawn only if the one before it came."""
    rng = np.random.default_rng(round(clock.ms % 1_000_003) + 1)
    for _ in range(rounds):
        items = []
        for pull in await api.select_many(count, **asked):
            for kind, chance in rates(pull["arm"]).items():
                if rng.random() >= chance:
                    break
                items.append(pull_item(kind, pull, reward=1))
        for start in range(0, len(items), 1000):
            assert {it["code"] for it in await api.batch(items[start : start + 1000])} == {200}
        clock.advance(1)


async def test_a_signal_takes_the_bodies_of_a_long_reward_and_counts_apart_from_it(api, clock):
    await api.define("a", signals={"cart": {"max": 3}, "share": {}}, window_seconds=60)
    pull = await api.select()
    assert ok(await api.feedback("cart", pull, 2, event_id="e")) == {"status": "recorded"}
    assert ok(await api.feedback("cart", pull, 2, event_id="e")) == {"status": "duplicate"}
    assert "revision" in refusal(await api.feedback("cart", pull, 1, event_id="e"), 409)
    assert "cart" in refusal(await api.feedback("cart", pull, 1), 409)
    assert ok(await api.feedback("cart", pull, 2, event_id="f")) == {"status": "recorded", "capped": True}
    assert ok(await api.feedback("cart", pull, 0.5, event_id="e", revision=1)) == {"status": "recorded"}
    assert ok(await api.feedback("long", pull, 0.25, event_id="e")) == {"status": "recorded"}
    assert ok(await api.feedback("share", pull, 1)) == {"status": "recorded"}

    late = await api.select()
    clock.advance(62)
    refusal(await api.feedback("cart", late, 1), 410)
    arm = await api.arm()
    assert (arm["long_count"], arm["long_mean"], arm["long_late"]) == (1, 0.125, 0)
    assert [(it["count"], it["estimate"]) for it in arm["signals"].values()] == [(1, pytest.approx(1.25)), (1, 0.5)]
    assert_table_matches_totals((await api.worker.snapshot("ads")).of_arms)


@one_store
async def test_what_is_refused_says_what_is_allowed_and_loses_nothing(api):
    await api.define(signals={"cart": {"max": 5}})
    pull = await api.select()
    assert "short, long, cart" in refusal(await api.feedback("Cart", pull, 1), 422)
    assert "0 to its max, 5" in refusal(await api.feedback("cart", pull, 6), 422)
    assert "0 to its max, 5" in refusal(await api.feedback("cart", pull, -1), 422)
    results = await api.batch(pull_item(kind, pull, reward=1) for kind in ("wish", "cart", "batch", 7, None, ["cart"]))
    assert [it["code"] for it in results] == [422, 200, 422, 422, 422, 422] and "cart" in results[0]["detail"]

    await api.change(signals={"wish": {}})
    assert ok(await api.feedback("wish", pull, 1)) == {"status": "recorded"}
    scraped = (await api.get("/metrics")).text
    assert 'afterpull_feedback_total{kind="cart",result="recorded"} 1.0' in scraped and "Cart" not in scraped
    assert 'afterpull_signal_pulls{experiment="ads",signal="wish"} 1.0' in scraped


@one_store
@pytest.mark.parametrize(
    "signals",
    [
        {"long": {}},
        {"batch": {}},
        {"a/b": {}},
        {"cart": {"max": 0}},
        {"cart": {"at_least": 0.5, "at_most": 0.1}},
        {"cart": {"value": 1e50}},
        {"cart": {"limit": 1}},
        {f"s{it}": {} for it in range(9)},
    ],
)
async def test_a_bad_signal_is_refused(api, signals):
    refusal(await api.put("/experiments/ads", json={"arms": ["a"], "signals": signals}), 422)
    await api.define()
    refusal(await api.patch("/experiments/ads", json={"signals": signals}), 422)


@one_store
async def test_a_change_keeps_what_it_does_not_name_and_each_signals_evidence(api):
    await api.define("a", signals={"cart": {"max": 2, "value": 0.1}, "share": {}})
    ok(await api.feedback("cart", await api.select(), 2))
    terms = (await api.change(signals={"cart": {"label": "baskets"}, "wish": {}}))["signals"]
    assert terms["cart"] == {"max": 2, "value": 0.1, "at_most": None, "at_least": None, "label": "baskets"}
    assert (await api.define("a"))["signals"] == terms
    await api.define("a", signals={"zoom": {}, **dict(reversed(terms.items()))})
    assert [it["count"] for it in (await api.arm())["signals"].values()] == [1, 0, 0, 0]
    assert "max" in refusal(await api.patch("/experiments/ads", json={"signals": {"cart": {"max": 3}}}), 409)
    assert "remove" in refusal(await api.put("/experiments/ads", json={"arms": ["a"], "signals": {}}), 409)


@one_store
async def test_a_signal_that_is_added_counts_on_the_pulls_from_then_on(api):
    await api.define("a", holdout={"arm": "a", "share": 0.5})
    before = await api.select_many(900)
    await api.change(signals={"cart": {"at_least": 0.3}})
    after = await api.select_many(100)
    await api.reward_all(before[:7] + after[:50], lambda arm: 1, "cart")
    await api.batch(pull_item("void", it) for it in (before[0], before[-1], *after[-20:]))
    stats = await api.stats()
    cart = stats["arms"]["a"]["signals"]["cart"]
    assert (cart["count"], cart["estimate"]) == (56, pytest.approx(50 / 80)) and len(await carts(api)) == 57
    assert [bool(row["signal_terms"]) for row in await api.rows()].count(True) == 100
    assert stats["holdout"]["gain"]["cart"]["pulls"] == sum(not it["holdout"] for it in after[:80])


async def test_a_signal_by_unit_follows_the_last_click_whenever_that_is_posted(api, clock):
    await api.define(signals={"cart": {}}, attribution="last_click", shards=3)
    first = await api.select(unit="u")
    clock.advance(10)
    second, clicked_at = await api.select(unit="u"), clock.text(1)
    clock.advance(10)
    cart = order_item("u", "17", kind="cart", occurred_at=clock.text(-2))
    assert [it["pull_id"] for it in await api.batch([cart, order_item("u", "17", 0.5)])] == [second["pull_id"]] * 2

    ok(await api.feedback("short", first, 1, occurred_at=clicked_at))
    assert (await carts(api), await api.revenue()) == ({first["pull_id"]: 1}, {first["pull_id"]: 0.5})
    assert ok(await api.feedback("cart", first, 1, event_id="17"))["status"] == "duplicate"
    assert (await api.batch([cart | {"unit": "nobody"}] * 2))[1]["status"] == "unattributed"
    ok(await api.feedback("void", first))
    assert (await carts(api), (await api.stats())["unattributed"]) == ({second["pull_id"]: 1}, 1)


@one_store
async def test_a_cart_exposes_clickbait_before_any_sale(api, clock):
    await api.define(signals={"cart": {}})
    await shop(api, clock, {"a": {"short": 0.4, "cart": 0.1}, "b": {"short": 0.25, "cart": 0.5}}.get, 8)
    assert (await api.arm("b"))["probability_best"] > 0.65


@one_store
async def test_stats_say_how_much_long_reward_follows_each_signal(api, clock):
    await api.define(policy="uniform", signals={"cart": {}, "hover": {}}, long_max=2, window_seconds=2)
    await shop(api, clock, lambda arm: {"short": 0.5, "cart": 0.4, "long": 0.5}, 6)
    hovered = [row for number, row in enumerate(await api.rows()) if number % 3 == 0][-150:]
    await api.reward_all(hovered, lambda arm: 1, "hover")
    cart, hover = (await api.stats())["signals"].values()
    assert cart["long_per_unit"] == pytest.approx(0.5, rel=0.15) and cart["long_share"] > 0.95
    assert cart["delay"]["quantiles"]["p90"] == 0 and hover["delay"]["quantiles"]["p50"] > 0.5
    assert hover["long_per_unit"] == pytest.approx(0, abs=0.02)


@one_store
async def test_a_signals_value_is_part_of_the_objective(api, clock):
    await api.define(policy="uniform", signals={"complaint": {"value": -3}}, window_seconds=1)
    await shop(api, clock, {"a": {"long": 0.3, "complaint": 0.5}, "b": {"long": 0.2, "complaint": 0.1}}.get, 8)
    clock.advance(5)
    stats = await api.stats()
    assert stats["arms"]["a"]["lower"] < -0.15 < stats["arms"]["a"]["upper"] < 0 < stats["arms"]["b"]["lower"]
    assert stats["verdict"]["winner"] == "b" and stats["arms"]["b"]["probability_best"] == 1
    await api.change(signals={"complaint": {"value": 0}})
    assert (await api.stats())["verdict"]["winner"] == "a"


@one_store
@pytest.mark.parametrize("terms", [{}, {"value": -1}], ids=["a cart", "a complaint"])
@pytest.mark.slow
async def test_a_signal_that_differs_by_visitor_is_learned_for_each(api, clock, terms):
    await api.define(signals={"it": terms}, window_seconds=5)
    for _ in range(12):
        for device, high in (("phone", "a"), ("desk", "b")):
            sales = {"long": 0.6} if terms else {}
            rates = {arm: {"short": 0.8, **sales, "it": 0.6 if arm == high else 0.15} for arm in "ab"}
            await shop(api, clock, rates.get, 1, 300, context={"device": device})
        await api.learn()
    for device, favourite in zip(("phone", "desk"), "ba" if terms else "ab", strict=True):
        asked = {"context": {"device": device}}
        assert ok(await api.post("/experiments/ads/preview", json=asked))["probabilities"][favourite] > 0.7
    stats = await api.stats()
    assert stats["context"]["features"][0]["matters"] and "fitting_failed" not in str(stats["warnings"])


@one_store
@pytest.mark.parametrize("file_format", ["csv", "jsonl", "parquet"])
async def test_an_export_replays_with_its_signals(api, clock, tmp_path, file_format):
    await api.define(policy="uniform", signals={"cart": {"max": 4, "value": 0.5}}, long_max=10)
    pulls = [it for _ in range(20) for it in await api.slate(2)]
    clock.advance(3)
    await api.reward_all(pulls[:10], lambda arm: 2, "cart")
    (path := tmp_path / f"a.{file_format}").write_bytes(
        (await api.get(f"/experiments/ads/pulls?format={file_format}")).content
    )
    [cart] = read_log(path, {}, LogOptions()).log.signals
    assert cart.amount.sum() == 5 and cart.delay[cart.amount > 0] == pytest.approx([3] * 10)
    result = replay(path, ["thompson"])
    assert result.logged.value * result.scale == pytest.approx(0.25) and result.measure == "long + 0.5 × cart"


@one_store
async def test_replay_counts_a_signal_from_when_it_was_added(api, clock):
    await api.define(policy="uniform")
    before = await api.select_many(50)
    clock.advance(7)
    await api.change(signals={"stop": {"at_most": 0.9}})
    await api.reward_all(before[:5] + (await api.select_many(50))[:3], lambda arm: 1, "stop")
    [stop] = read_log(rows := await api.rows(), {}, LogOptions()).log.signals
    assert (stop.terms.since, stop.terms.is_unwanted, stop.amount.sum()) == (7, True, 3)
    assert replay(rows, ["thompson"]).rows == 100


@one_store
async def test_a_backup_has_the_signals(api, start_worker, clock, tmp_path):
    await api.define(signals={"cart": {}})
    await shop(api, clock, lambda arm: {"cart": 0.5, "long": 0.5}, 1)
    with (tmp_path / "backup").open("wb") as out:
        await backup.back_up(api.worker.store, out)
    other = await start_worker(store_at(f"sqlite:///{tmp_path}/b.db", timeout=30))
    await backup.restore(other.worker.store, tmp_path / "backup")
    assert await other.stats() == await api.stats() and await carts(other) == await carts(api)
