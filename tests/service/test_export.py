import csv
import io

import pytest

from afterpull.offline import replay
from tests.harness import ok, one_store

pytestmark = pytest.mark.anyio
NAMES = ["=SUM(A1)", "007", "'quoted", "Mar 1", 'plain, "é" ']


async def test_a_row_tells_the_whole_life_of_its_pull(api, clock):
    await api.define("abc", long_max=10)
    made, pull = clock.text(), await api.select(eligible=["c"])
    clock.advance(60)
    await api.feedback("short", pull, 1)
    await api.feedback("long", pull, 2.5, occurred_at=clock.text(-20), event_id="x")
    await api.select()
    await api.define("cd", long_max=10)
    await api.select()
    first, *later = sorted(await api.rows(), key=lambda row: (row["time"], row["eligible"]))
    assert first.items() >= {
        "pull_id": pull["pull_id"],
        "time": made,
        "arm": "c",
        "propensity": 1,
        "eligible": ["c"],
        "holdout": False,
        "short": 1,
        "short_posted_at": clock.text(),
        "long": 2.5,
        "long_occurred_at": clock.text(-20),
        "long_events": [{"event_id": "x", "reward": 2.5, "occurred_at": clock.text(-20), "posted_at": clock.text()}],
    }.items()  # fmt: skip
    assert [row["eligible"] for row in later] == [["a", "b", "c"], ["c", "d"]]


async def test_pages_hold_each_retained_pull_once(api, start_worker, clock):
    workers = [api, await start_worker()]
    await api.define(window_seconds=100)
    await api.select_many(30)
    clock.advance(201)
    made = [pull["pull_id"] for worker in workers * 3 for pull in await worker.select_many(70)]
    seen, query = [], "?limit=45"
    while query:
        answer = await api.get(f"/experiments/ads/pulls{query}")
        seen += [row["pull_id"] for row in ok(answer)["pulls"]]
        query = answer.links.get("next", {}).get("url")
    assert sorted(seen) == sorted(made)


@one_store
async def test_names_stay_text_in_a_spreadsheet(api):
    await api.define(NAMES, policy="se")
    await api.select_many(len(NAMES))
    rows = csv.DictReader(io.StringIO((await api.get("/experiments/ads/pulls?format=csv")).text))
    assert {row["arm"] for row in rows} == {"'=SUM(A1)", "'007", "''quoted", "'Mar 1", 'plain, "é" '}


@one_store
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
async def test_an_export_replays_with_no_flags_and_its_subsets_are_honoured(api, clock, tmp_path, ending):
    rewards = dict(zip(NAMES, [40, None, 10, 10, 10], strict=True))
    await api.define(NAMES, policy="uniform", unreported="zero", long_max=20, cap_rewards=True, window_seconds=1000)
    await api.feedback("void", await api.select())
    for _ in range(20):
        await api.play(1, 10, rewards.get, eligible=NAMES[:2])
        await api.play(1, 30, rewards.get, eligible=NAMES[2:])
        clock.advance(10)
    (path := tmp_path / f"log.{ending}").write_bytes((await api.get(f"/experiments/ads/pulls?format={ending}")).content)
    result = replay(path, ["uniform", "thompson"])
    assert result.rows == 800
    assert {name: arm.long_mean for name, arm in result.arms.items()} == dict(
        zip(NAMES, [20, 0, 10, 10, 10], strict=True)
    )
    assert (result.policies["uniform"].mean_weight, result.policies["uniform"].value) == pytest.approx((1, 0.5))
    assert result.policies["thompson"].value == pytest.approx(0.25 * 1 + 0.75 * 0.5, abs=0.03)
