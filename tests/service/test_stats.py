import pytest
from pydantic import TypeAdapter

from afterpull.api import examples
from afterpull.export.rows import MEDIA_TYPES, RowPage
from afterpull.schema.stats import History, Stats
from afterpull_policies.decide.registry import POLICIES
from tests.harness import ok, one_store

pytestmark = [pytest.mark.anyio, one_store]


async def test_before_any_reward_the_means_are_null(api):
    await api.define(policy="ucb")
    await api.select_many(2)
    stats = await api.stats()
    assert [stats["arms"]["a"][field] for field in ("short_mean", "long_mean", "estimate", "lower")] == [None] * 4
    assert stats["arms"]["a"]["index"] == {"n": 0, "mean": None, "lower": None, "upper": None}
    assert stats["verdict"] == {"winner": None, "reason": "No long reward has been posted yet."}


@pytest.mark.parametrize("policy", POLICIES)
async def test_every_policy_gets_projections_in_the_users_units(api, clock, policy):
    await api.define(policy=policy, unreported="ignore", short_max=2, long_max=100)
    pulls = await api.select_many(600)
    await api.reward_all(pulls, {"a": 2, "b": 1}.get, "short")
    clock.advance(3600)
    await api.reward_all(pulls, {"a": 20, "b": 60}.get)
    stats = await api.stats()
    projected = stats["arms"]["b"]["projected_long"]
    assert projected["lower"] < projected["estimate"] == pytest.approx(60) and projected["upper"] > 60
    assert (stats["arms"]["b"]["probability_best"], stats["verdict"]["winner"]) == (1, "b")
    assert stats["delay"]["quantiles"]["p50"] == pytest.approx(3600, rel=0.15)
    assert stats["long_per_short"] == pytest.approx(40 / 1.5, rel=0.1)
    assert [warning["code"] for warning in stats["warnings"]] == ["short_misleads"]
    await api.change(arms=["b", "c"])
    assert (await api.stats())["warnings"] == []


async def test_it_warns_when_ignore_is_set_but_zeros_are_never_posted(api, clock):
    await api.define(policy="ucb")
    await api.reward_all((await api.select_many(500))[:50], lambda arm: 1)
    clock.advance(60)
    assert [warning["code"] for warning in (await api.stats())["warnings"]] == ["zeros_missing"]


async def test_history_counts_every_pull_in_a_bounded_size(api, clock):
    await api.define(policy="uniform")
    for _ in range(200):
        await api.select_many(5)
        clock.advance(86_400)
    history = ok(await api.get("/experiments/ads/history"))
    assert 10 < len(history["times"]) < 60 and sum(map(sum, history["pulls"].values())) == 1000


async def test_docs_have_a_valid_example_for_every_route(api):
    for schema, example in ((Stats, examples.STATS), (History, examples.HISTORY), (RowPage, examples.PULLS)):
        assert TypeAdapter(schema).validate_python(example) == example
    document = ok(await api.get("/openapi.json"))
    for methods in document["paths"].values():
        for route in methods.values():
            answers = [
                it
                for code, answer in route["responses"].items()
                if code in ("200", "201")
                for media_type, it in answer["content"].items()
                if media_type not in MEDIA_TYPES.values()
            ]
            assert all("example" in answer for answer in answers), route["summary"]
            if body := route.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                assert document["components"]["schemas"][name]["examples"]


async def test_history_leaves_the_times_without_traffic_empty(api, clock):
    await api.define("a")
    times = [clock.text()]
    for hours, pulls in ((24, 5), (240, 7)):
        clock.advance(hours * 3600)
        times += [clock.text()] * 2
        await api.select_many(pulls)
    clock.advance(5 * 86_400)
    history = ok(await api.get("/experiments/ads/history"))
    assert (history["times"], history["pulls"]) == ([*times, clock.text()], {"a": [0, 5, 0, 7, 0]})
