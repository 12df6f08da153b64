"""Catalogues over HTTP: arms that nobody registered, together with every other feature."""

from collections import Counter, defaultdict
from itertools import cycle

import numpy as np
import pytest
from scipy.stats import chisquare

from afterpull.experiments import backup
from afterpull.offline import replay
from afterpull.store.urls import store_at
from tests.harness import ok, one_store, pull_item, real_stores, refusal

pytestmark = pytest.mark.anyio

RATES = {"shoes": 0.5, "hats": 0.1}


def item(number, **fields):
    kind = list(RATES)[number % 2]
    return {"arm": f"{kind}-{number}", "features": {"kind": kind, "weight": 1 + number % 7}, **fields}


def rate_of(arm):
    return RATES[arm.partition("-")[0]]


async def catalog(api, **fields):
    return ok(await api.put("/experiments/ads", json={"catalog": True, "window_seconds": 1000, **fields}))


async def train(api, clock, rounds=6, arms=40, rate=rate_of, kind="long"):
    rng, pulls = np.random.default_rng(7), []
    for _ in range(rounds):
        new = []
        for _ in range(8):
            new += await api.select_many(15, candidates=list(map(item, rng.choice(arms, 6, replace=False).tolist())))
        await api.batch(pull_item(kind, it, reward=1) for it in new if rng.random() < rate(it["arm"]))
        clock.advance(3)
        await api.learn()
        pulls += new
    return pulls


async def preview(api, candidates, **fields):
    return ok(await api.post("/experiments/ads/preview", json={"candidates": candidates, **fields}))["probabilities"]


async def arms(api, **query):
    return ok(await api.get("/experiments/ads/arms", params=query))


async def test_an_arm_that_was_never_seen_is_ranked_by_its_features_on_every_worker(api, start_worker, clock):
    await catalog(api)
    new = [item(1000), item(1001)]
    assert await preview(api, new) == {"shoes-1000": 0.5, "hats-1001": 0.5}
    await train(api, clock)
    for worker in (api, await start_worker()):
        assert (await preview(worker, new))["shoes-1000"] > 0.9

    found = {it["name"]: it for it in (await api.stats())["candidates"]["features"] if not it["visitor_feature"]}
    assert (found["kind"]["matters"], found["weight"]["matters"]) == (True, False)
    best, worst = found["kind"]["effects"]
    assert (best["value"], worst["value"]) == ("shoes", "hats") and 2.5 < best["factor"] / worst["factor"] < 9


@one_store
@pytest.mark.parametrize("is_catalog", [True, False])
@pytest.mark.parametrize("slots", [None, 3])
async def test_propensities_are_the_frequencies_with_a_floor_and_boosts(api, clock, is_catalog, slots):
    listed = {"catalog": False, "arms": [item(it)["arm"] for it in range(40)]}
    await catalog(api, explore_floor=0.15, log_candidates=0.05, **{} if is_catalog else listed)
    await train(api, clock, rounds=3)
    candidates = [item(0), item(1, boost=4), item(2, boost=0.7), item(3, boost=2.5), item(4)]
    before = len(await api.rows())
    if slots:
        slates = [await api.slate(slots, candidates=candidates) for _ in range(300)]
        assert all(len({pull["arm"] for pull in slate}) == slots for slate in slates)
        by_slot = list(zip(*slates, strict=True))
    else:
        by_slot = [[pull for _ in range(3) for pull in await api.select_many(1000, candidates=candidates)]]
    for pulls in by_slot:
        # The policy may move on meanwhile, so each pull counts by 1 over its own propensity.
        for arm in {pull["arm"] for pull in pulls}:
            weights = np.array([(pull["arm"] == arm) / pull["propensity"] for pull in pulls])
            assert abs(weights.mean() - 1) < 4 * np.sqrt((weights.max() - 1) / len(pulls))
        assert min(pull["propensity"] for pull in pulls) >= 0.15 / 5 - 1e-12
    if not slots:
        counts, chances = (
            Counter(it["arm"] for it in pulls[:1000]),
            {it["arm"]: it["propensity"] for it in pulls[:1000]},
        )
        assert chisquare(list(counts.values()), [1000 * chances[arm] for arm in counts]).pvalue > 1e-3

    logged = [row for row in (await api.rows())[before:] if row["candidates"]]
    assert 0.02 < len(logged) / sum(map(len, by_slot)) < 0.1
    for row in logged:
        chances = {it["arm"]: it.pop("probability") for it in row["candidates"]}
        assert (chances[row["arm"]], sum(chances.values())) == pytest.approx((row["propensity"], 1))
        assert row["candidates"] == [{"boost": 1} | it for it in candidates]
        assert row["features"] == item(int(row["arm"].partition("-")[2]))["features"]


@one_store
@pytest.mark.parametrize("is_catalog", [True, False])
@pytest.mark.parametrize("signals", [{}, {"refund": {"value": -0.02}}])
async def test_a_boost_counts_for_its_request_alone_and_only_against_the_others(api, clock, is_catalog, signals):
    listed = {"catalog": False, "arms": [item(it)["arm"] for it in range(40)]}
    await catalog(api, signals=signals, **{} if is_catalog else listed)
    assert (await preview(api, [item(0), item(1, boost=3)]))["hats-1"] > 0.9
    pulls = await train(api, clock, rounds=4)
    await api.batch(pull_item(name, it, reward=1) for name in signals for it in pulls[::30])
    clock.advance(60)
    await api.learn()
    for boost in (2000, 1e100):
        assert (await preview(api, [item(0), item(1, boost=boost)]))["hats-1"] > 0.9
    doubled = await preview(api, [item(0, boost=2e-9), item(1, boost=1e-8)])
    assert doubled == pytest.approx(await preview(api, [item(0), item(1, boost=5)]), abs=0.01)
    assert (await preview(api, [item(0), item(1)]))["hats-1"] < 0.15


@one_store
async def test_listed_arms_use_a_score_that_differs_from_request_to_request(api, clock):
    await api.define("abc", window_seconds=1000)
    rng = np.random.default_rng(3)
    for _ in range(8):
        for _ in range(25):
            scores = dict(zip("abc", rng.permutation([0.05, 0.2, 0.6]).tolist(), strict=True))
            pulls = await api.select_many(
                8, candidates=[{"arm": it, "features": {"score": scores[it]}} for it in scores]
            )
            await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < scores[it["arm"]])
        clock.advance(3)
        await api.learn()
    for best in "abc":
        candidates = [{"arm": it, "features": {"score": 0.6 if it == best else 0.2}} for it in "abc"]
        assert (await preview(api, candidates))[best] > 0.85
    assert "candidates: 'z' is not an arm" in refusal(
        await api.post("/select", json={"experiment": "ads", "candidates": ["z"]}), 422
    )


@one_store
@pytest.mark.parametrize("policy", ["ucb", "se", "pse", "uniform"])
async def test_other_policies_take_candidates_as_the_eligible_arms(api, policy):
    await api.define("abc", policy=policy, log_candidates=0.5)
    pulls = await api.select_many(60, candidates=["c", {"arm": "a", "features": {"x": 1}, "boost": 9}])
    assert {(it["arm"], it["propensity"]) for it in pulls} == {("a", 0.5), ("c", 0.5)}
    assert {str([it["probability"] for it in row["candidates"] or ()]) for row in await api.rows()} == {
        "[]",
        "[0.5, 0.5]",
    }


@one_store
@pytest.mark.parametrize("listed", [{}, {"catalog": False, "arms": list("abcd")}])
async def test_a_holdout_without_an_arm_gets_the_order_sent(api, listed):
    await catalog(api, holdout={"share": 0.3}, pinned="a", **listed)
    slates = [await api.slate(2, candidates=list("dbac"), unit=f"u{it}") for it in range(60)]
    held = [[(it["arm"], it["propensity"]) for it in slate] for slate in slates if slate[0]["holdout"]]
    assert 8 < len(held) < 30 and held == [[("d", 1), ("b", 1)]] * len(held)
    assert {slate[0]["arm"] for slate in slates if not slate[0]["holdout"]} == {"a"}
    assert {it["arm"] for it in await api.select_many(50, eligible=list("cb")) if it["holdout"]} == {"c"}
    holdout = (await api.stats())["holdout"]
    assert (holdout["arm"], holdout["control"]["pulls"] + holdout["treated"]["pulls"]) == (None, 170)


@one_store
async def test_the_backends_own_order_cannot_make_an_arm_win(api, clock):
    """Its ranker sends `a` first for keen visitors, who buy whichever arm they get."""
    await api.define("ab", policy="uniform", holdout={"share": 0.7}, window_seconds=10)
    rng = np.random.default_rng(1)
    for _ in range(8):
        for order, rate in (("ab", 0.6), ("ba", 0.1)):
            pulls = await api.select_many(300, eligible=list(order))
            await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < rate)
        clock.advance(20)
    stats = await api.stats()
    assert stats["verdict"]["winner"] is None
    assert stats["arms"]["a"]["estimate"] == pytest.approx(stats["arms"]["b"]["estimate"], rel=0.25)


@one_store
async def test_the_holdout_shows_the_gain_over_a_poor_ranker(api, clock):
    await catalog(api, holdout={"share": 0.3})
    await train(api, clock, rounds=10)
    clock.advance(2000)
    stats = await api.stats()
    gain = stats["holdout"]["gain"]["long"]["per_pull"]
    assert 0 < gain["lower"] < 0.17 < gain["upper"]
    assert stats["verdict"]["winner"] is None and "holdout's gain" in stats["verdict"]["reason"]


@real_stores
@pytest.mark.parametrize("shards", [1, 3])
async def test_each_arms_counts_are_exact_before_and_after_a_fit_and_a_backup(
    api, start_worker, clock, tmp_path, shards
):
    await catalog(api, shards=shards, signals={"cart": {}})
    early = await train(api, clock, rounds=2, arms=150)
    late = [it for at in range(3) for it in await api.select_many(110, candidates=list(map(item, range(at, 300, 3))))]
    await api.batch(pull_item("cart", it, reward=1) for it in [*early, *late][::3])
    await api.batch(pull_item("long", it, reward=1, event_id="o") for it in late[::2])
    await api.batch(pull_item("long", it, reward=0.25, event_id="o", revision=1) for it in late[::4])
    await api.batch(pull_item("void", it) for it in [*early, *late][::7])

    async def check(worker):
        rows, page = await worker.rows(), await arms(worker, limit=1000)
        kept = [row for row in rows if not row["void"]]
        wanted = (Counter(row["arm"] for row in kept if it is None or row[it]) for it in (None, "long", "signals"))
        found = [(it["arm"], (it["pulls"], it["long_count"], it["signals"]["cart"]["count"])) for it in page["arms"]]
        assert [+Counter({arm: counts[at] for arm, counts in found}) for at in range(3)] == list(wanted)
        stats = await worker.stats()
        assert (stats["pulls"], stats["catalog"]) == (len(kept), {"arms": page["total"], "stopped": 0})
        assert [{"arm": arm, **it} for arm, it in stats["arms"].items()] == page["arms"][:100]
        return stats, kept

    stats, _ = await check(api)
    assert sum(it["pending"] for it in (await arms(api, limit=1000))["arms"]) == stats["pending"]
    clock.advance(1100)
    await api.learn()
    stats, kept = await check(api)
    for arm, it in stats["arms"].items():
        mean = np.mean([row["long"] or 0 for row in kept if row["arm"] == arm])
        assert (it["pending"], it["long_mean"], it["estimate"]) == pytest.approx((0, mean, mean))

    elsewhere = await start_worker(store_at(f"sqlite:///{tmp_path}/other.db", 30))
    with (tmp_path / "backup").open("wb") as file:
        await backup.back_up(api.worker.store, file)
    await backup.restore(elsewhere.worker.store, tmp_path / "backup")
    assert (await check(elsewhere))[0] == stats


@one_store
@pytest.mark.parametrize("listed", [False, True])
async def test_arms_are_searched_sorted_and_paged(api, clock, listed):
    names = ["=1+1", "Größe/42", 'a"b\\', "10", "9", "<b>größer</b>"]
    await catalog(api, **{"catalog": False, "arms": names} if listed else {})
    for count, name in enumerate(names, 1):
        pulls = await api.select_many(10 * count, candidates=[name])
        await api.batch(pull_item("long", it, reward=1) for it in pulls[:8])
    clock.advance(2000)

    async def paged(**query):
        pages = [await arms(api, limit=2, **query)]
        while pages[-1]["next"]:
            pages.append(await arms(api, limit=2, after=pages[-1]["next"], **query))
        return [it["arm"] for page in pages for it in page["arms"]]

    assert (await paged(), await paged(sort="name")) == (names[::-1], sorted(names))
    assert await paged(sort="estimate") == await paged(sort="long") == names
    assert await paged(search="GRÖSSE") == [names[5], names[1]]
    assert await arms(api, search="none") == {"arms": [], "total": 0, "next": None}
    for query in ({"after": "é"}, {"after": "e30="}, {"after": (await arms(api, limit=1))["next"], "sort": "name"}):
        assert refusal(await api.get("/experiments/ads/arms", params=query), 422).startswith("after:")


@one_store
async def test_an_arm_that_breaks_a_guardrail_is_stopped_until_that_is_loosened(api, clock):
    await catalog(api, signals={"report": {"at_most": 0.05}}, sticky_seconds=500)
    first = await api.select(candidates=["hats-3"], unit="u")
    await train(api, clock, rounds=3, arms=8, kind="report", rate=lambda arm: 0.7 if arm == "hats-3" else 0.01)
    stats = await api.stats()
    assert {arm for arm, it in stats["arms"].items() if it["stopped_by"] == "report" and not it["active"]} == {"hats-3"}
    assert [it["arm"] for it in stats["warnings"] if it["code"] == "guardrail_broken"] == ["hats-3"]
    assert 'afterpull_stopped_arms{experiment="ads",signal="report"} 1.0' in (await api.get("/metrics")).text
    assert await preview(api, ["hats-3", "hats-1"]) == {"hats-3": 0, "hats-1": 1}
    assert [it["arm"] for it in await api.slate(2, candidates=["hats-3", "hats-1"])] == ["hats-1"]
    assert await api.select(candidates=["hats-3"], unit="u") == first | {"repeat": True}
    assert (await api.select(candidates=["hats-3", "hats-1"], unit="u"))["arm"] == "hats-1"

    await api.change(signals={"report": {"at_most": 0.95}})
    assert (await preview(api, ["hats-3", "hats-1"]))["hats-3"] > 0
    await api.learn()
    await api.change(signals={"report": {"at_most": 0.05}})
    await api.learn()
    assert (await api.stats())["catalog"]["stopped"] == 1


@real_stores
@pytest.mark.parametrize("shards", [1, 2])
async def test_users_keep_their_arms_and_orders_find_them_by_name(api, clock, shards):
    await catalog(api, sticky_seconds=100, attribution="last_click", shards=shards)
    slate = await api.slate(3, candidates=list("abc"), unit="u")
    assert await api.slate(3, candidates=list("xcba"), unit="u") == [it | {"repeat": True} for it in slate]
    assert not (await api.slate(3, candidates=list("xyc"), unit="u"))[0]["repeat"]
    by_arm = {it["arm"]: it["pull_id"] for it in slate}
    clock.advance(10)
    assert ok(await api.order("u", "o1", arm="a"))["pull_id"] == by_arm["a"]
    assert ok(await api.order("u", "o1", 0.5, arm="b"))["pull_id"] == by_arm["b"]
    assert ok(await api.order("u", "o1", arm="a"))["status"] == "duplicate"
    for _ in range(2):
        assert ok(await api.order("u", "o1", arm="never shown"))["status"] == "unattributed"
    assert ok(await api.order("u", "o2", 0.25, arm="c"))["pull_id"] != by_arm["c"]
    ok(await api.feedback("short", {"pull_id": by_arm["c"]}, 1, occurred_at=clock.text(-5)))
    assert await api.revenue() == {by_arm["a"]: 1, by_arm["b"]: 0.5, by_arm["c"]: 0.25}
    assert (await api.stats())["unattributed"] == 1


@one_store
async def test_a_sender_of_hourly_batches_finds_a_better_new_arm(api, clock):
    await catalog(api)
    rng, rates = np.random.default_rng(1), {"old": 0.3, "poor": 0.1, "new": 0.6}
    for hour in range(14):
        pulls = await api.select_many(200, candidates=list(rates)[: 2 + (hour > 2)])
        await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < rates[it["arm"]])
        clock.advance(3600)
        await api.learn()
    assert (await preview(api, list(rates)))["new"] > 0.9


@one_store
async def test_a_pull_that_comes_after_later_ones_loses_no_void(api, start_worker, clock):
    await catalog(api)
    pulls = []
    for _ in range(24):
        pulls += await api.select_many(8, candidates=["a"])
        clock.advance(0.1)
    await api.learn()
    clock.advance(-2.25)
    late = await (await start_worker()).select_many(1, candidates=["a"])
    for change in ([], [pull_item("void", it) for it in pulls[:100]]):
        await api.batch(change)
        clock.advance(60)
        await api.learn()
    assert (await api.arm("a"))["pulls"] == len(pulls + late) - 100


@one_store
async def test_a_signal_is_added_and_idle_arms_are_forgotten_while_it_runs(api, clock):
    await catalog(api, refund_seconds=0)
    await train(api, clock, rounds=2)
    await api.change(signals={"cart": {"value": 0.1}})
    await api.learn()
    assert (await api.stats())["warnings"] == []
    clock.advance(31 * 86_400)
    await api.select(candidates=["fresh"])
    await api.learn()
    stats = await api.stats()
    assert (list(stats["arms"]), stats["pulls"]) == (["fresh"], 241)


@one_store
@pytest.mark.parametrize("odd", [1e-320, -1e100, 1e100])
async def test_an_extreme_number_does_not_stop_the_learning(api, odd):
    await catalog(api)
    for number in range(20):
        pulls = await api.select_many(10, candidates=[{"arm": str(number), "features": {"score": number or odd}}])
        await api.batch(pull_item("long", it, reward=1) for it in pulls[: number // 2])
    await api.learn()
    assert (await preview(api, [{"arm": str(it), "features": {"score": it}} for it in (2.5, 18.5)]))["18.5"] > 0.5


@one_store
async def test_a_new_share_leaves_the_holdout_its_arm(api):
    await api.define(holdout={"arm": "b", "share": 0.1})
    assert (await api.change(holdout={"share": 0.2}))["holdout"] == {"arm": "b", "share": 0.2}
    assert (await api.change(holdout={"share": 0.2, "arm": None}))["holdout"] == {"arm": None, "share": 0.2}


@one_store
async def test_a_request_id_covers_the_candidates(api):
    await catalog(api)
    first = await api.select(candidates=[item(0), item(1)], request_id="r")
    assert await api.select(candidates=[item(0), item(1)], request_id="r") == first
    other = {"experiment": "ads", "candidates": [item(0), item(3)], "request_id": "r"}
    assert "another body" in refusal(await api.post("/select", json=other), 409)


@one_store
async def test_an_id_or_a_timestamp_as_a_feature_is_named_and_not_used(api, clock):
    await catalog(api)
    for number in range(150):
        features = {"sku": f"s{number}", "listed_at": 1.8e9 + 977 * number, "price": 3 + number % 40}
        pulls = await api.select_many(2, candidates=[{"arm": str(number), "features": features}])
        await api.batch(pull_item("long", it, reward=1) for it in pulls[: number % 2])
    await api.learn()
    warnings = (await api.stats())["warnings"]
    assert {it["feature"] for it in warnings if it["code"] == "bad_feature"} == {"sku", "listed_at"}
    assert {it.name for it in next(iter(api.worker._runtimes.values())).learner.features.fit.model.design.scales} & {
        "sku",
        "listed_at",
        "price",
    } == {"price"}


@one_store
async def test_a_price_in_millionths_is_used_and_a_numeric_id_is_named(api, clock):
    await catalog(api)
    rng = np.random.default_rng(3)
    ads = [{"price": price, "sku": sku} for price, sku in rng.integers(10**6, 10**7, (150, 2)).tolist()]
    for _ in range(100):  # a lone candidate's price could not be told from its request's level
        offered = [{"arm": str(it), "features": ads[it]} for it in rng.choice(150, 5, replace=False).tolist()]
        pulls = await api.select_many(16, candidates=offered)
        sold = [it for it in pulls if rng.random() < 0.5e6 / ads[int(it["arm"])]["price"]]
        await api.batch(pull_item("long", it, reward=1) for it in sold)
    await api.learn()
    assert [it["feature"] for it in (await api.stats())["warnings"] if it["code"] == "bad_feature"] == ["sku"]
    offered = [{"arm": arm, "features": {"price": it}} for arm, it in (("cheap", 1_500_000), ("dear", 8_000_000))]
    assert (await preview(api, offered))["cheap"] > 0.9


async def steady_traffic(api, clock, rate, after, rounds=16):
    """`new` comes for the last two rounds. `after(pull, is_sold)` gives its feedback, each with a delay in rounds."""
    rng, due = np.random.default_rng(3), defaultdict(list)
    for number in range(rounds):
        for arm in ["a", "b", "c"] + ["new"] * 3 * (number >= rounds - 2):
            for pull in await api.select_many(100, candidates=[arm]):
                for delay, item in after(pull, rng.random() < rate):
                    due[number + delay].append(item)
        clock.advance(1)
        await api.batch(due.pop(number))
        clock.advance(9)
    await api.learn()
    return {it["arm"]: it for it in (await arms(api))["arms"]}


@one_store
async def test_a_new_arm_whose_zeros_are_still_to_come_does_not_look_perfect(api, clock):
    def after(pull, is_sold):
        return [(0 if is_sold else 4, pull_item("long", pull, reward=int(is_sold)))]

    await catalog(api, unreported="ignore")
    new = (await steady_traffic(api, clock, 0.2, after))["new"]
    assert new["lower"] < 0.2 < new["upper"] < 0.35 and new["index"]["own_factor"] < 1.3


@one_store
async def test_a_new_arm_is_judged_net_of_the_refunds_that_are_still_to_come(api, clock):
    def after(pull, is_sold):
        order = pull_item("long", pull, reward=1, event_id="order")
        refund = pull_item("long", pull, reward=0, event_id="order", revision=1)
        return [(0, order), (4, refund)][: next(postings)] if is_sold else []

    postings = cycle([1, 2])
    await catalog(api)
    new = (await steady_traffic(api, clock, 0.4, after))["new"]
    assert new["estimate"] == pytest.approx(0.2, abs=0.04) and new["index"]["own_factor"] < 1.2


@one_store
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "candidates: 'ads' is a catalogue"),
        ({"candidates": []}, "at least 1 item"),
        ({"candidates": "a"}, "valid array"),
        ({"candidates": list(map(str, range(501)))}, "has 501 entries; the limit is 500"),
        ({"candidates": ["a", {"arm": "a"}]}, "'a' is sent more than once"),
        ({"candidates": [1, 2]}, "each must be the name of an arm, as a string"),
        ({"candidates": ["a"], "eligible": ["a"]}, "only one of the two"),
        ({"candidates": [{"features": {}}]}, "candidates.0.arm: Field required"),
        ({"candidates": ["a", {"arm": "b", "score": 1}]}, "candidates.1.score: unknown field"),
        ({"candidates": ["a\tb"]}, "candidates.0.arm"),
        ({"candidates": [{"arm": "a", "boost": 0}]}, "candidates.0.boost: Input should be greater than 0"),
        ({"candidates": [{"arm": "a", "features": {"tags": ["x"]}}]}, "candidates.0.features.tags: must be a string"),
        ({"candidates": [{"arm": "a", "features": {"n": 1e101}}]}, "candidates.0.features.n: must be a string"),
        ({"candidates": [{"arm": "a", "features": {"": 1}}]}, "at least 1 character"),
        ({"candidates": [{"arm": "a", "features": dict.fromkeys(map(str, range(51)), 1)}]}, "at most 50 items"),
        ({"candidates": [{"arm": "a", "features": dict.fromkeys(map(str, range(50)), "é" * 256)}]}, "limit is 16384"),
    ],
)
async def test_bad_candidates_are_refused_with_their_cause(api, fields, cause):
    await catalog(api)
    response = await api.post("/select", json={"experiment": "ads", **fields})
    assert cause in refusal(response, 422) and response.json()["field"] == "candidates"


@one_store
async def test_what_a_catalogue_cannot_be(api):
    for fields, cause in (({"policy": "ucb"}, "policy: ucb needs a list"), ({"arms": ["a"]}, "arms: a catalogue has")):
        assert cause in refusal(await api.put("/experiments/ads", json={"catalog": True, **fields}), 422)
    assert ok(await api.put("/experiments/ads", json=(made := await catalog(api)))) == made
    assert (await api.stats())["arms"] == {} and ok(await api.get("/experiments/ads/history"))
    assert "needs a list" in refusal(await api.patch("/experiments/ads", json={"policy": "se"}), 422)
    many = {"experiment": "ads", "eligible": list(map(str, range(501)))}
    assert "the limit is 500" in refusal(await api.post("/select", json=many), 422)
    assert "catalog" in refusal(await api.patch("/experiments/ads", json={"catalog": False, "arms": ["a"]}), 409)


@one_store
async def test_large_candidates_are_kept_within_bounds(api):
    await catalog(api, log_candidates=1)
    rng = np.random.default_rng(1)
    candidates = [{"arm": str(at), "features": {"text": rng.bytes(128).hex()}} for at in range(500)]
    await api.select_many(1000, candidates=candidates)
    pages = [ok(await api.get("/experiments/ads/pulls"))]
    while pages[-1]["next"]:
        pages.append(ok(await api.get("/experiments/ads/pulls", params={"after": pages[-1]["next"]})))
    rows = [row for page in pages for row in page["pulls"]]
    assert len(rows) == 1000 and len(pages) > 1 and 40 < sum(bool(row["candidates"]) for row in rows) < 70


@one_store
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.slow
async def test_an_export_is_replayed_alike_in_every_format(api, clock, tmp_path, listed):
    odd = {"arm": 'hats-"é\\', "features": {"kind": 'a "b"\\\n\t,é', "new": True, "none": None}}
    names = [item(it)["arm"] for it in range(40)] + [odd["arm"]]
    await catalog(api, policy="uniform", log_candidates=0.6, **{"catalog": False, "arms": names} if listed else {})
    await api.select_many(9, candidates=[odd])
    await train(api, clock, rounds=10)
    clock.advance(1100)
    results = [replay(await api.rows(), ["thompson"])]
    for ending in ("csv", "jsonl", "parquet"):
        page = await api.get("/experiments/ads/pulls", params={"format": ending, "limit": 10_000})
        (path := tmp_path / f"log.{ending}").write_bytes(page.content)
        results.append(replay(path, ["thompson"]))
    first, *others = (it.policies["thompson"].gain for it in results)
    assert 0 < first.interval[0] < 0.17 < first.interval[1]
    assert [it.value for it in others] == pytest.approx([first.value] * 3)
