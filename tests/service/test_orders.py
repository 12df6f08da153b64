"""Each order goes to the right pull, once."""

import asyncio
from datetime import UTC, datetime
from itertools import permutations

import pytest

from afterpull.store.keys import UNITS
from tests.harness import distant_store, ok, one_store, order_item, pull_item, real_stores, refusal

pytestmark = pytest.mark.anyio
DAY = 86_400
UNATTRIBUTED = {"status": "unattributed"}


async def shown(api, clock, arms, **fields):
    """A pull of each arm in turn, ten seconds apart."""
    await api.define("abc", **{"attribution": "last_click", "long_max": 100, **fields})
    pulls = []
    for arm in arms:
        clock.advance(10.001)
        pulls.append(await api.select(unit="u", eligible=[arm]))
    clock.advance(10)
    return pulls


@one_store
async def test_a_time_in_whole_seconds_stands_for_its_whole_second(api, clock):
    await shown(api, clock, "a", attribution="last_pull")
    second = datetime.fromtimestamp(clock.ms // 1000, UTC).isoformat()
    clock.advance(0.6)
    within = await api.select(unit="u")
    clock.advance(0.4)
    await api.select(unit="u")
    assert ok(await api.order("u", "1", occurred_at=second))["pull_id"] == within["pull_id"]


@one_store
@pytest.mark.parametrize(("slow_by", "is_found"), [(4.9, True), (5.1, False)])
async def test_a_senders_clock_may_be_as_slow_by_unit_as_by_pull(api, clock, slow_by, is_found):
    await api.define("abc", attribution="last_pull")
    slate = await api.slate(2, unit="u")
    receipt = ok(await api.order("u", "1", occurred_at=clock.text(-slow_by)))
    assert receipt.get("pull_id") == (slate[0]["pull_id"] if is_found else None)


@one_store
async def test_a_pull_that_was_made_after_the_posting_never_gets_the_order(api, clock):
    await api.define(attribution="last_pull")
    sent = {"occurred_at": clock.text(-0.1)}
    assert ok(await api.order("u", "1", **sent)) == UNATTRIBUTED
    clock.advance(1)
    await api.select(unit="u")
    assert ok(await api.order("u", "1", **sent)) == UNATTRIBUTED


@one_store
async def test_an_order_that_found_no_pull_can_be_sent_again_with_its_right_time(api, clock):
    (pull,) = await shown(api, clock, "a")
    assert ok(await api.order("u", "1", 40, occurred_at=clock.text(-3600))) == UNATTRIBUTED
    assert ok(await api.order("u", "1", 30, revision=1)) == UNATTRIBUTED
    assert ok(await api.order("u", "1", 40, occurred_at=clock.text(-1)))["status"] == "recorded"
    assert (await api.revenue(), (await api.stats())["unattributed"]) == ({pull["pull_id"]: 30}, 0)


@one_store
@pytest.mark.parametrize("posted", list(permutations(range(4))))
async def test_last_click_is_the_last_before_the_order(api, clock, posted):
    older_tab, newer_tab, afterwards = await shown(api, clock, "abc")
    items = [
        pull_item("short", newer_tab, reward=1, occurred_at=clock.text(-4)),
        pull_item("short", older_tab, reward=1, occurred_at=clock.text(-3)),
        order_item("u", "1", 40, occurred_at=clock.text(-2)),
        pull_item("short", afterwards, reward=1, occurred_at=clock.text(-1)),
    ]
    for number in posted:
        await api.batch([items[number]])
    assert await api.revenue() == {older_tab["pull_id"]: 40}


@one_store
async def test_a_click_after_an_order_with_no_time_leaves_it_and_a_retry_is_no_click(api, clock):
    first, second, third = await shown(api, clock, "abc")
    for pull in (first, second, first):
        await api.feedback("short", pull, 1)
        clock.advance(1)
    await api.order("u", "1")
    clock.advance(0.001)
    await api.feedback("short", third, 1)
    assert list(await api.revenue()) == [second["pull_id"]]


@one_store
async def test_an_order_stays_on_a_pull_that_has_closed(api, clock):
    first, second = await shown(api, clock, "ab", window_seconds=100)
    await api.feedback("short", first, 1)
    clock.advance(2)
    await api.order("u", "1")
    late_click = {"occurred_at": clock.text(-1)}
    clock.advance(80)
    ok(await api.feedback("short", second, 1, **late_click))
    assert list(await api.revenue()) == [first["pull_id"]]


@distant_store
async def test_a_click_and_an_order_that_race_on_two_workers_meet(api, start_worker, clock):
    other, units = await start_worker(), list(map(str, range(20)))
    await api.define(attribution="last_click")
    clicked = [(await api.select_many(2, unit=unit))[0] for unit in units]
    clock.advance(1)
    for unit, pull in zip(units, clicked, strict=True):
        await asyncio.gather(api.order(unit, "1"), other.feedback("short", pull, 1, occurred_at=clock.text(-0.5)))
    assert (await api.revenue()).keys() == {pull["pull_id"] for pull in clicked}


@one_store
async def test_an_order_counts_once_if_another_worker_stores_it_between_two_reads(api, start_worker, clock):
    first, second = await shown(api, clock, "ab")
    other, read, interruptions = await start_worker(), api.worker.store.read, [1]

    async def interrupted(space, wanted):
        if any(bucket.startswith(UNITS) for bucket in wanted) and interruptions and interruptions.pop():
            await other.feedback("long", first, 40, event_id="1")
        return await read(space, wanted)

    api.worker.store.read = interrupted
    # The click is refused, so its pull is read first and never written.
    await api.batch([pull_item("short", first, reward=2), pull_item("long", second, reward=40, event_id="1")])
    assert sum((await api.revenue()).values()) == 40 and not interruptions


@real_stores
async def test_each_line_of_an_order_counts_once_and_is_refunded_alone(api):
    await api.define("abc", attribution="last_click", long_max=100)
    ids = {pull["arm"]: pull["pull_id"] for pull in await api.slate(2, unit="u", eligible=["a", "b"])}
    lines = [order_item("u", "1", 20, arm=arm) for arm in "cab"]
    assert [it["status"] for it in await api.batch(lines * 2)] == [
        *("unattributed", "recorded", "recorded"),
        *("unattributed", "duplicate", "duplicate"),
    ]
    ok(await api.order("u", "1", 5, arm="b", revision=1))
    assert (await api.revenue(), (await api.stats())["unattributed"]) == ({ids["a"]: 20, ids["b"]: 5}, 1)


@one_store
@pytest.mark.parametrize("posted", list(permutations(range(3))))
async def test_an_order_counts_once_by_any_routes_and_goes_to_the_later_pull_that_is_named(api, clock, posted):
    first, second, _ = await shown(api, clock, "abc")
    items = [order_item("u", "1", 40), *(pull_item("long", it, reward=40, event_id="1") for it in (first, second))]
    statuses = [(await api.batch([items[number]]))[0]["status"] for number in posted]
    assert (statuses, await api.revenue()) == (["recorded", "duplicate", "duplicate"], {second["pull_id"]: 40})
    assert ok(await api.feedback("long", first, 9, event_id="1", revision=1))["pull_id"] == second["pull_id"]
    assert await api.revenue() == {second["pull_id"]: 9}


@one_store
@pytest.mark.parametrize("by_unit", [True, False])
async def test_an_order_on_a_void_pull_comes_once_to_the_pull_that_is_then_named(api, clock, by_unit):
    right, wrong = await shown(api, clock, "ab")
    await api.batch([order_item("u", "1", 40) if by_unit else pull_item("long", wrong, reward=40, event_id="1")])
    await api.batch([pull_item("void", wrong), pull_item("long", right, reward=40, event_id="1")])
    assert await api.revenue() == {right["pull_id"]: 40}


def by_pull(kind, number, **fields):
    return lambda unit, pulls: pull_item(kind, pulls[number], **fields)


def by_unit(**fields):
    return lambda unit, pulls: order_item(unit, "1", 30, **fields)


NAMED = [by_pull("long", number, reward=30, event_id="1") for number in (0, 1)]


@one_store
@pytest.mark.parametrize(
    ("postings", "wanted"),
    [
        ([*NAMED, by_unit(arm="a"), by_unit(arm="b")], [30, 30]),
        ([NAMED[1], by_unit(), by_pull("void", 1)], [30, 0]),
        ([by_unit(), by_unit(occurred_at="2020-01-01T00:00:00Z")], [0, 0]),
    ],
    ids=["two lines, both ways", "both ways, on a pull that is voided", "with no time, and from before any pull"],
)
async def test_postings_of_mixed_kinds_end_alike_in_any_order(api, clock, postings, wanted):
    await api.define(attribution="last_pull", long_max=100)
    for unit, posted in enumerate(permutations(postings)):
        pulls = [await api.select(unit=str(unit), eligible=[arm]) for arm in "ab"]
        for posting in posted:
            await api.batch([posting(str(unit), pulls)])
        revenue = await api.revenue()
        assert [revenue.get(pull["pull_id"], 0) for pull in pulls] == wanted


@one_store
async def test_a_slot_cannot_refund_a_whole_order_that_is_on_another(api):
    await api.define(attribution="last_pull", long_max=100)
    first, second = await api.slate(2, unit="u")
    ok(await api.order("u", "1", 100))
    assert "whole order" in refusal(await api.feedback("long", second, 0, event_id="1", revision=1), 409)
    ok(await api.feedback("long", first, 60, event_id="1", revision=1))
    assert await api.revenue() == {first["pull_id"]: 60}


@one_store
async def test_a_slot_that_is_given_again_has_a_whole_window(api, clock):
    await api.define(attribution="last_pull", window_seconds=1000, sticky_seconds=1000)
    await api.feedback("void", (await api.slate(2, unit="u"))[1])
    clock.advance(900)
    _, again = await api.slate(2, unit="u")
    clock.advance(200)
    assert ok(await api.order("u", "1"))["pull_id"] == again["pull_id"]


@one_store
async def test_a_whole_order_is_a_duplicate_of_its_lines_and_cannot_refund_them(api):
    await api.define(attribution="last_pull", long_max=100)
    await api.batch(pull_item("long", pull, reward=20, event_id="1") for pull in await api.slate(2, unit="u"))
    assert ok(await api.order("u", "1", 40))["status"] == "duplicate"
    assert "Name the arm" in refusal(await api.order("u", "1", 10, revision=1), 409)
    assert list((await api.revenue()).values()) == [20, 20]


@one_store
async def test_without_attribution_an_event_id_belongs_to_its_pull_alone(api, clock):
    pulls = await shown(api, clock, "ab", attribution=None, sticky_seconds=1)
    await api.batch(pull_item("long", pull, reward=5, event_id="purchase") for pull in pulls)
    assert list((await api.revenue()).values()) == [5, 5]


@one_store
async def test_the_refund_of_an_order_that_came_too_late_goes_to_no_later_pull(api, clock):
    await shown(api, clock, "a", window_seconds=100, retention_seconds=1000)
    sent = {"occurred_at": clock.text()}
    clock.advance(100)
    await api.select(unit="u")
    for fields in (sent, sent, {"revision": 1}):
        refusal(await api.order("u", "1", **fields), 410)
    assert (await api.revenue(), (await api.arm())["long_late"], (await api.stats())["unattributed"]) == ({}, 1, 0)


@real_stores
async def test_a_refund_finds_its_pull_for_ninety_days_and_other_pulls_go(api, clock):
    await api.define("a", attribution="last_pull", long_max=100)
    bought, other = await api.select(unit="u"), await api.select(unit="v")
    clock.advance(6 * DAY)
    await api.order("u", "1", 80)
    clock.advance(2 * DAY)
    cursor = ok(await api.get("/experiments/ads/pulls?settled=true"))["next"]
    for revision in range(1, 9):
        clock.advance(11 * DAY)
        await api.worker.tick()
        assert ok(await api.order("u", "1", 80 - revision, revision=revision))["status"] == "recorded"
        page = ok(await api.get(f"/experiments/ads/pulls?settled=true&after={cursor}"))
        assert [(row["pull_id"], row["long"]) for row in page["pulls"]] == [(bought["pull_id"], 80 - revision)]
        cursor = page["next"]
    refusal(await api.feedback("short", other, 1), 404)
    assert (await api.arm())["long_mean"] == pytest.approx(36)
    # Only buyers are left of those days, and a log of them alone would mislead.
    assert await api.rows() == ok(await api.get("/experiments/ads/pulls?settled=true"))["pulls"] == []
    await api.change(retention_seconds=100 * DAY, refund_seconds=90 * DAY)
    assert await api.rows() == []
    await api.change(retention_seconds=14 * DAY)
    clock.advance(1)
    refusal(await api.feedback("long", bought, 0, event_id="1", revision=9), 404)
    clock.advance(60 * DAY)
    await api.worker.tick()
    assert [bucket for bucket in await api.buckets() if ":" in bucket] == []


@one_store
@pytest.mark.parametrize(
    ("steps", "seconds"),
    [
        ([("PUT", {})], 90 * DAY),
        ([("PUT", {"retention_seconds": 30 * DAY})], 0),
        ([("PUT", {}), ("PATCH", {"retention_seconds": 30 * DAY})], 0),
        ([("PUT", {}), ("PUT", {"retention_seconds": 30 * DAY})], 0),
        ([("PUT", {"retention_seconds": 30 * DAY}), ("PUT", {})], 90 * DAY),
        ([("PUT", {}), ("PATCH", {"retention_seconds": 14 * DAY})], 90 * DAY),
        ([("PUT", {}), ("PATCH", {"refund_seconds": 90 * DAY}), ("PATCH", {"retention_seconds": 30 * DAY})], 90 * DAY),
        ([("PUT", {"refund_seconds": 5}), ("PUT", {}), ("PATCH", {"retention_seconds": 30 * DAY})], 5),
        ([("PUT", {}), ("PATCH", {"refund_seconds": 5}), ("PUT", {"retention_seconds": 30 * DAY})], 5),
    ],
)
async def test_a_chosen_retention_holds_for_orders_too_unless_refund_seconds_is_chosen(api, steps, seconds):
    for method, fields in steps:
        definition = ok(await api.request(method, "/experiments/ads", json={"arms": ["a"], **fields}))
    assert definition["refund_seconds"] == seconds


@one_store
@pytest.mark.parametrize(("sent", "stored"), [(29.97 - 19.98 - 9.99, 0), (0.1 + 0.2 - 0.3, 0), (100 + 1e-13, 100)])
async def test_an_amount_that_is_off_only_by_rounding_is_put_right(api, sent, stored):
    await api.define(long_max=100)
    pull = await api.select()
    ok(await api.feedback("long", pull, 29.97))
    assert "revision" in refusal(await api.feedback("long", pull, -0.01, revision=1), 422)
    assert ok(await api.feedback("long", pull, sent, revision=1)) == {"status": "recorded"}
    assert (await api.rows())[0]["long"] == stored
