from collections import Counter

import pytest

from afterpull.export import search as searching
from afterpull.schema import limits
from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio
either_way = pytest.mark.parametrize(
    "terms", [{}, {"attribution": "last_pull"}, {"attribution": "last_pull", "shards": 3}]
)


async def search(api, name="ads", **request):
    return ok(await api.post(f"/experiments/{name}/pulls/search", json=request))


@either_way
async def test_a_unit_or_an_id_finds_the_rows_of_the_export(api, clock, terms):
    await api.define("abc", **terms)
    await api.define(name="other")
    own = []
    for unit in ("u", "v", "u", None, "u"):
        pulls = await api.slate(2, unit=unit, context={"at": len(own)})
        own += [it["pull_id"] for it in pulls if unit == "u"]
        clock.advance(30_000)
    ok(await api.post("/feedback/void", json={"pull_id": own[0]}))
    ok(await api.post("/feedback/long", json={"pull_id": own[3], "reward": 1}))
    rows = {it["pull_id"]: it for it in await api.rows()}
    assert await search(api, unit="u") == {"pulls": [rows[it] for it in own], "next": None}
    assert (await search(api, pull_id=own[3]))["pulls"] == [rows[own[3]]]
    for name, request in (("ads", {"unit": "w"}), ("ads", {"pull_id": "x"}), ("other", {"pull_id": own[0]})):
        assert await search(api, name, **request) == {"pulls": [], "next": None}
    clock.advance(200 * 86_400)
    assert (await search(api, unit="u"))["pulls"] == []
    refusal(await api.post("/experiments/ads/pulls/search", json={}), 422)


@one_store
@either_way
async def test_a_busy_unit_is_given_a_page_at_a_time(api, clock, terms, monkeypatch):
    monkeypatch.setattr(limits, "SEARCH_PAGE", 70)
    monkeypatch.setattr(searching, "_PAGES_PER_READ", 1)
    await api.define(**terms)
    made = []
    for _ in range(5):
        made += [it["pull_id"] for it in await api.select_many(60, unit="u")]
        await api.select_many(90, unit="v")
        clock.advance(1)
    pages = [await search(api, unit="u")]
    while pages[-1]["next"]:
        pages.append(await search(api, unit="u", after=pages[-1]["next"]))
    assert len(pages) > 2 and sorted(it["pull_id"] for page in pages for it in page["pulls"]) == sorted(made)


@one_store
async def test_an_indexed_unit_is_found_without_reading_the_others_and_so_is_one_from_before_the_index(
    api, monkeypatch
):
    await api.define()
    await api.define(name="sticky", sticky_seconds=600)
    before = await api.select(unit="u")
    api.worker.clock.advance(1)
    await api.change(attribution="last_pull")
    assert [it["pull_id"] for it in (await search(api, unit="u"))["pulls"]] == [before["pull_id"]]

    monkeypatch.delattr(searching, "_by_pages")
    shown = [(await api.select("sticky", unit="u", eligible=[arm]))["pull_id"] for arm in "abab"]
    assert sorted(it["pull_id"] for it in (await search(api, "sticky", unit="u"))["pulls"]) == sorted(set(shown))


@one_store
@pytest.mark.parametrize("catalog", [False, True])
async def test_each_row_says_what_chose_its_arm(api, catalog):
    async def reasons(select):
        made = {it["pull_id"] for it in await select}
        return Counter((it["reason"], it["arm"]) for it in await api.rows() if it["pull_id"] in made)

    await api.define([] if catalog else "ab", catalog=catalog)
    await api.play(3, 100, lambda arm: 1 if arm == "b" else None, eligible=["a", "b"])
    await api.learn()
    assert {it["reason"] for it in await api.rows()} == {"policy"}
    await api.change(explore_floor=0.3, holdout={"arm": "a", "share": 0.2})
    found = await reasons(api.select_many(1_000, eligible=["a", "b"]))
    wanted = {("holdout", "a"): 200, ("floor", "a"): 120, ("floor", "b"): 120, ("policy", "b"): 500}
    assert {it: found[it] for it in wanted} == pytest.approx(wanted, abs=70) and found["policy", "a"] < 120
    await api.change(pinned="a", holdout=None, explore_floor=0)
    assert await reasons(api.slate(2, eligible=["a", "b"])) == {("pin", "a"): 1, ("policy", "b"): 1}
