"""What a catalogue keeps and says of each arm: its counts, its estimate, its page and its stop."""

from collections import Counter, defaultdict
from itertools import cycle

import numpy as np
import pytest

from afterpull.experiments import backup
from afterpull.store.urls import store_at
from tests.harness import one_store, pull_item, real_stores, refusal
from tests.service.catalogs import arms, catalog, item, preview, train

pytestmark = pytest.mark.anyio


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


async def steady_traffic(api, clock, rate, after, rounds=16):
    """`new` comes for the last two rounds. `after(pull, is_sold)` gives its feedback, each with a delay in rounds."""
    rng, due = np.random.default_rng(3), defaultdict(list)
    for number in range(rounds):
        for arm in ["a", "b", "c"] + ["new"] * 3 * (number >= rounds - 2):
            for pull in await api.select_many(100, candidates=[arm]):
                for delay, feedback in after(pull, rng.random() < rate):
                    due[number + delay].append(feedback)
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
