import asyncio
from base64 import b64decode, b64encode

import numpy as np
import pytest

from afterpull.experiments.backup import back_up, restore
from afterpull.offline.importing import import_log
from afterpull.schema import limits
from afterpull.schema.problems import InputError
from afterpull.store.archive import pack, unpack
from afterpull.store.imports import digest_of
from afterpull.store.urls import store_at
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio

DAY = 86_400
SALES = {"arm": "arm", "long": "sale"}


class InterruptedImportError(Exception):
    pass


class Bridge:
    """What `import_log` needs of a client, from its thread."""

    def __init__(self, api, most_parts=None):
        self.api, self.loop, self.most_parts, self.parts = api, asyncio.get_running_loop(), most_parts, []

    def ask(self, name, path="", body=None):
        request = self.api.request("POST" if body else "GET", f"/experiments/{name}{path}", json=body)
        return ok(asyncio.run_coroutine_threadsafe(request, self.loop).result())

    def get_experiment(self, name):
        return self.ask(name)

    def imports(self, name):
        return self.ask(name, "/imports")

    def add_import_part(self, name, **part):
        if len(self.parts) == self.most_parts:
            raise InterruptedImportError
        self.parts.append(part)
        return self.ask(name, "/imports/parts", part)

    def add_import(self, name, **new):
        return self.ask(name, "/imports", new)


async def give(api, log, columns=SALES, bridge=None):
    return await asyncio.to_thread(import_log, bridge or Bridge(api), "ads", log, columns)


def sales(rates, rows=6_000, seed=0):
    rng = np.random.default_rng(seed)
    arm = rng.integers(len(rates), size=rows)
    return {"arm": np.array(list(rates))[arm], "sale": 1 * (rng.random(rows) < np.array(list(rates.values()))[arm])}


async def chances(api, **request):
    return ok(await api.post("/experiments/ads/preview", json=request))["probabilities"]


@real_stores
@pytest.mark.parametrize("shards", [1, 3])
async def test_a_log_steers_every_worker_but_is_in_no_count_and_can_be_removed(api, start_worker, shards):
    await api.define("abc", shards=shards, holdout={"arm": "a", "share": 0.1})
    other, before = await start_worker(), await api.stats()
    assert (await chances(other))["b"] == pytest.approx(1 / 3)
    done = await give(api, sales({"a": 0.05, "b": 0.15, "c": 0.05, "old": 0.3}))
    assert done.is_new and done.rows == 6_000 and any("'old'" in note for note in done.notes)
    assert 0.6 < (await chances(other))["b"] < 0.8

    after = await other.stats()
    assert after.pop("imported") == 6_000 and after["arms"]["b"]["probability_best"] > 0.6
    for stats in (before, after):
        for arm in stats["arms"].values():
            del arm["probability_best"], arm["index"]
    assert after | {"imported": 0} == before and await api.rows() == []
    assert ok(await api.get("/experiments/ads/changes"))["changes"][-1]["fields"] == {"imports": [[], ["a table"]]}

    assert (await api.delete(f"/experiments/ads/imports/{done.id}")).status_code == 204
    assert (await chances(other))["b"] == pytest.approx(1 / 3)
    assert (await api.stats())["imported"] == 0 and not {"histories", "upload"} & {*await api.buckets()}
    refusal(await api.delete(f"/experiments/ads/imports/{done.id}"), 404)


@one_store
@pytest.mark.parametrize(("now", "best"), [({"a": 0.05, "b": 0.15}, "b"), ({"a": 0.15, "b": 0.05}, "a")])
async def test_its_own_rewards_confirm_a_large_log_or_overrule_it(api, clock, now, best):
    await api.define()
    await give(api, sales({"a": 0.05, "b": 0.15}, rows=100_000))
    rng = np.random.default_rng(1)
    for _ in range(8):
        await api.play(1, 100, lambda arm: 1 if rng.random() < now[arm] else None)
        clock.advance(60)
    assert (await chances(api))[best] > 0.9


@one_store
async def test_a_season_in_the_log_does_not_pass_for_a_better_arm(api):
    await api.define()
    rng, is_season = np.random.default_rng(0), np.arange(40_000) > 30_000
    is_a = rng.random(40_000) < np.where(is_season, 0.9, 0.1)
    sale = rng.random(40_000) < np.where(is_season, 0.2, 0.04) * np.where(is_a, 1, 1.4)
    assert sale[is_a].mean() > 2 * sale[~is_a].mean()
    await give(api, {"arm": np.where(is_a, "a", "b"), "sale": sale})
    assert (await chances(api))["b"] > 0.65


@one_store
async def test_a_log_teaches_that_the_best_arm_is_slow(api, clock):
    await api.define(window_seconds=10 * DAY)
    log = sales({"a": 0.1, "b": 0.2}, rows=20_000)
    log |= {"at": np.arange(20_000) * 100.0, "after": np.where(log["arm"] == "a", 60.0, 8 * DAY)}
    await give(api, log, SALES | {"time": "at", "delay": "after"})
    rng = np.random.default_rng(1)
    for _ in range(10):
        pulls = await api.select_many(300)
        clock.advance(60)
        await api.reward_all(pulls, lambda arm: 1 if arm == "a" and rng.random() < 0.1 else None)
        clock.advance(3_600)
    assert (await chances(api))["b"] > 0.45


@one_store
async def test_a_log_teaches_what_a_signal_is_worth_for_arms_that_it_never_had(api, clock):
    await api.define("xyp", signals={"cart": {}, "share": {}})
    rng, arm = np.random.default_rng(0), np.arange(20_000) % 2
    cart, share = rng.random((2, 20_000)) < np.where(arm, [[0.1], [0.2]], [[0.2], [0.1]])
    log = {"arm": np.array(["p", "q"])[arm], "cart": cart, "share": share, "sale": cart & (rng.random(20_000) < 0.4)}
    pulls = await api.select_many(1_000, eligible=["x", "y"])
    for signal, rates in (("cart", {"x": 0.3, "y": 0.1}), ("share", {"x": 0.1, "y": 0.3})):
        await api.reward_all(pulls, lambda arm, rates=rates: 1 if rng.random() < rates[arm] else None, signal)
    clock.advance(1)
    untaught = (await chances(api, eligible=["x", "y"]))["x"]
    await give(api, log, SALES | {"signal:cart": "cart", "signal:share": "share"})
    assert (await chances(api, eligible=["x", "y"]))["x"] > untaught + 0.15


@one_store
async def test_a_log_teaches_contexts_until_it_is_removed(api):
    await api.define()
    rng = np.random.default_rng(0)
    is_a, is_phone = rng.random((2, 8_000)) < 0.5
    log = {"arm": np.where(is_a, "a", "b"), "sale": rng.random(8_000) < np.where(is_a == is_phone, 0.2, 0.05)}
    done = await give(api, log | {"device": np.where(is_phone, "phone", "desk")}, SALES | {"feature:device": "device"})
    await api.learn()
    assert (await chances(api, context={"device": "phone"}))["a"] > 0.65
    assert (await chances(api, context={"device": "desk"}))["b"] > 0.65
    await api.select_many(200, context={"device": "phone"})
    await api.learn()
    assert (await chances(api, context={"device": "desk"}))["b"] > 0.65 and not (await api.stats())["warnings"]
    await api.delete(f"/experiments/ads/imports/{done.id}")
    await api.learn()
    assert (await chances(api, context={"device": "desk"}))["b"] == pytest.approx(0.5, abs=0.2)


@one_store
@pytest.mark.parametrize("still_holds", [True, False])
async def test_its_own_rewards_soon_confirm_or_overrule_what_a_log_says_of_contexts(api, clock, tmp_path, still_holds):
    await api.define()
    rng = np.random.default_rng(6)
    is_a, is_paid = rng.random((2, 12_000)) < 0.5
    is_sold = rng.random(12_000) < np.where((is_a == is_paid) == still_holds, 0.15, 0.05)
    rows = zip(np.where(is_a, "a", "b"), 1 * is_sold, is_paid, strict=True)
    (file := tmp_path / "log.csv").write_text("arm,sale,paid\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    await give(api, file, SALES | {"feature:paid": "paid"})
    await api.learn()
    assert 0.6 < (await chances(api, context={"paid": True}))["a" if still_holds else "b"] < 0.85
    for is_paid in (True, False) * 6:
        rates = {"a": 0.15, "b": 0.05} if is_paid else {"a": 0.05, "b": 0.15}
        await api.play(1, 250, lambda arm, it=rates: 1 if rng.random() < it[arm] else None, context={"paid": is_paid})
        clock.advance(60)
        await api.learn()
    assert (
        min((await chances(api, context={"paid": True}))["a"], (await chances(api, context={"paid": False}))["b"])
        > 0.85
    )


@one_store
@pytest.mark.parametrize("order", [1, -1])
async def test_of_two_logs_that_disagree_the_later_is_believed(api, order):
    await api.define()
    logs = (1.6e9, {"a": 0.15, "b": 0.05}), (1.75e9, {"a": 0.05, "b": 0.15})
    for start, rates in logs[::order]:
        await give(api, sales(rates) | {"at": start + 1_000 * np.arange(6_000)}, SALES | {"time": "at"})
    assert (await chances(api))["b"] > 0.65


@one_store
async def test_propensities_undo_what_the_old_system_knew_of_its_visitors(api):
    await api.define()
    rng = np.random.default_rng(0)
    is_keen = rng.random(30_000) < 0.5
    is_a = rng.random(30_000) < (chance := np.where(is_keen, 0.9, 0.1))
    sale = rng.random(30_000) < np.where(is_keen, 0.2, 0.02) * np.where(is_a, 1, 1.5)
    log = {"arm": np.where(is_a, "a", "b"), "sale": sale, "p": np.where(is_a, chance, 1 - chance)}
    await give(api, log, SALES | {"propensity": "p"})
    assert sale[is_a].mean() > 2 * sale[~is_a].mean() and (await chances(api))["b"] > 0.65


@one_store
@pytest.mark.parametrize("has_contexts", [False, True])
async def test_a_log_with_contexts_moves_no_estimate_of_the_experiments_own_pulls(api, clock, has_contexts):
    def figures(stats):
        return {arm: [it[end] for end in ("estimate", "lower", "upper")] for arm, it in stats["arms"].items()}

    await api.define(policy="uniform")
    rng = np.random.default_rng(2)
    context = {"context": {"device": "phone"}} if has_contexts else {}
    await api.play(3, 1_000, lambda arm: 1 if rng.random() < {"a": 0.2, "b": 0.1}[arm] else None, **context)
    clock.advance(8 * DAY)
    await api.learn()
    before, is_phone = await api.stats(), rng.random(8_000) < 0.5
    is_a = rng.random(8_000) < np.where(is_phone, 0.9, 0.1)
    log = {"arm": np.where(is_a, "a", "b"), "sale": rng.random(8_000) < np.where(is_phone, 0.4, 0.04) * (1 + is_a) / 2}
    await give(api, log | {"device": np.where(is_phone, "phone", "desk")}, SALES | {"feature:device": "device"})
    await api.learn()
    after = await api.stats()
    assert after["context"]["features"][0]["name"] == "device" and after["verdict"]["winner"] == "a"
    assert figures(after) == {arm: pytest.approx(it, rel=0.02) for arm, it in figures(before).items()}
    assert "only from its own pulls" in refusal(await api.patch("/experiments/ads", json={"policy": "ucb"}), 422)


@one_store
async def test_logs_teach_a_catalogue_its_features_and_its_arms(api):
    await api.define([], catalog=True)
    rng, ids = np.random.default_rng(0), []
    for _ in range(2):
        item = rng.integers(60, size=6_000)
        rates = np.where(item % 2, 0.15, 0.05) * np.where(item == 0, 8, 1)
        log = {"arm": item, "sale": rng.random(6_000) < rates, "of": [{"kind": "ab"[it % 2]} for it in item]}
        ids.append((await give(api, log, SALES | {"features": "of"})).id)
    await api.learn()
    new, known = (
        [{"arm": arm, "features": {"kind": kind}} for arm, kind in zip(it, "ab", strict=True)] for it in ("xy", "01")
    )
    assert (await chances(api, candidates=new))["y"] > 0.7 and (await chances(api, candidates=known))["0"] > 0.7
    await api.select_many(150, candidates=known)
    await api.learn()
    stats = await api.stats()
    assert sum(it["pulls"] for it in stats["arms"].values()) == stats["pulls"] == 150 and stats["catalog"]["arms"] <= 2
    assert stats["imported"] == 12_000 and not stats["warnings"] and (await chances(api, candidates=new))["y"] > 0.7
    for it in ids:
        await api.delete(f"/experiments/ads/imports/{it}")
    await api.learn()
    assert (await chances(api, candidates=new))["y"] == pytest.approx(0.5, abs=0.2)


@one_store
@pytest.mark.parametrize("slope", [1, -1])
async def test_a_catalogue_soon_drops_a_log_whose_features_point_the_wrong_way(api, clock, slope):
    await api.define([], catalog=True)
    rng = np.random.default_rng(4)
    score = rng.normal(size=20_000).round(1)
    log = {"arm": np.arange(20_000) % 500, "sale": rng.random(20_000) < 0.1 * np.exp(slope * 0.6 * score)}
    await give(api, log | {"of": [{"score": it} for it in score.tolist()]}, SALES | {"features": "of"})
    for _ in range(5):
        await api.learn()
        scores = rng.normal(size=(400, 2)).round(1).tolist()
        rows = [[{"arm": f"new{at}", "features": {"score": it}} for at, it in enumerate(pair)] for pair in scores]
        batch = {"experiment": "ads", "requests": [{"candidates": it} for it in rows]}
        pulls = ok(await api.post("/select/batch", json=batch))["pulls"]
        shown = np.array([pair[int(it["arm"][-1])] for pair, it in zip(scores, pulls, strict=True)])
        is_sold = rng.random(400) < 0.1 * np.exp(0.6 * shown)
        await api.reward_all([it for it, sold in zip(pulls, is_sold, strict=True) if sold], lambda arm: 1)
        clock.advance(60)
    assert shown.mean() > 0.3  # the better of two has 0.56, and the worse -0.56


@real_stores
async def test_an_interrupted_import_counts_for_nothing_and_goes_on_where_it_stopped(api, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IMPORT_PART_BYTES", 600)
    await api.define()
    rows = "".join(f"{arm},{sale}\n" for arm, sale in zip(*sales({"a": 0.05, "b": 0.15}).values(), strict=True))
    (file := tmp_path / "a.csv").write_text("arm,sale\n" + rows)
    with pytest.raises(InterruptedImportError):
        await give(api, file, bridge=Bridge(api, most_parts=2))
    assert (await api.stats())["imported"] == 0 and (await chances(api))["b"] == 0.5
    assert (await give(api, file, bridge=(resumed := Bridge(api)))).is_new and resumed.parts[0]["number"] == 2

    (copy := tmp_path / "b.csv").write_text("ARM;Sale\r\n" + rows.replace(",", ";"))
    assert not (await give(api, file)).is_new and not (await give(api, copy)).is_new
    listed = ok(await api.get("/experiments/ads/imports"))
    assert [(it["source"], it["rows"]) for it in listed["imports"]] == [("a.csv", 6_000)]


@one_store
@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ({"arm": ["a", "b", "a"], "sale": ["1", "0", "one"]}, "Row 3, column 'sale'"),
        ({"arm": ["a", "b"], "sale": [1, 7]}, "Row 2.*the experiment's long_max"),
        ({"arm": ["A ", "B"], "sale": [1, 0]}, "None of the log's arms"),
        ({"arm": ["a", "b"], "sale": [0, 0]}, "no reward above 0"),
    ],
)
async def test_a_log_that_cannot_be_used_is_refused_whole(api, log, cause):
    await api.define()
    with pytest.raises(InputError, match=cause):
        await give(api, log)
    assert ok(await api.get("/experiments/ads/imports")) == {"imports": [], "upload": None}


@one_store
async def test_parts_that_are_damaged_or_were_made_for_other_terms_change_nothing(api):
    async def upload(data, digest=None):
        part = {"digest": digest or digest_of(data), "number": 0, "data": b64encode(data).decode()}
        ok(await api.post("/experiments/ads/imports/parts", json=part))
        return await api.post("/experiments/ads/imports", json={"id": "0" * 16, "digest": part["digest"], "source": ""})

    await api.define()
    done = await give(api, sales({"a": 0.05, "b": 0.15}), bridge=(bridge := Bridge(api)))
    assert "Remove its imports" in refusal(await api.patch("/experiments/ads", json={"long_max": 5}), 409)
    await api.delete(f"/experiments/ads/imports/{done.id}")
    words, arrays = unpack(sound := b64decode(bridge.parts[0]["data"]))
    names, sums = unpack(arrays["history"].tobytes())
    misshapen = pack(words, {"history": np.frombuffer(pack(names, sums | {"pulls2": sums["pulls2"][:, :1]}), np.uint8)})
    for damaged in (b"text", sound[:-50], misshapen):
        refusal(await upload(damaged), 422)
    refusal(await upload(sound, "1" * 16), 409)
    await api.change(long_max=5)
    assert "another definition" in refusal(await upload(sound), 409)
    await api.change(policy="ucb")
    assert "only from its own pulls" in refusal(
        await api.post("/experiments/ads/imports/parts", json=bridge.parts[0]), 422
    )
    assert (await api.stats())["imported"] == 0


@one_store
async def test_a_backup_keeps_imports_and_one_experiment_can_be_restored_alone(api, start_worker, tmp_path):
    await api.define(), await api.define(name="other")
    await give(api, sales({"a": 0.05, "b": 0.15}))
    with (file := tmp_path / "backup").open("wb") as out:
        await back_up(api.worker.store, out)
    copy = await start_worker(store_at(f"sqlite:///{tmp_path}/copy.db", 30))
    with pytest.raises(InputError, match="has no 'add', but 'ads', 'other'"):
        await restore(copy.worker.store, file, only=["add"])
    assert await restore(copy.worker.store, file, only=["ads"]) == (["ads"], [])
    assert [it["name"] for it in ok(await copy.get("/experiments"))["experiments"]] == ["ads"]
    assert await copy.stats() == await api.stats() and (await chances(copy))["b"] > 0.7
