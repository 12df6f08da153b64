"""Values as databases, pandas and numpy hand them over."""

import enum
import json
import math
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import httpx
import numpy as np
import pandas as pd
import pytest

from afterpull.client import ApiError, Client, Feedback, Pull

pytestmark = pytest.mark.anyio

Device = enum.Enum("Device", {"PHONE": 1})
Plan = enum.Enum("Plan", {"PAID": "paid"}, type=str)
Tier = enum.IntEnum("Tier", {"GOLD": 3})
MISSING = [
    None,
    math.nan,
    np.float32("nan"),
    Decimal("NaN"),
    Decimal("sNaN"),
    pd.NA,
    pd.NaT,
    np.datetime64("NaT", "ns"),
]
SEVENS = [7, "7", 7.0, np.float64(7), np.float32(7), np.int64(7), Decimal("7.0")]
FEATURES = [
    (Decimal("12.50"), 12.5),
    (Fraction(1, 4), 0.25),
    (np.float32(0.5), 0.5),
    (np.longdouble(0.5), 0.5),
    (np.uint8(3), 3),
    (np.True_, True),
    (date(2026, 5, 1), "2026-05-01"),
    (time(9, 30), "09:30:00"),
    (datetime(2026, 5, 1, 9, 30), "2026-05-01T09:30:00"),
    (pd.Timestamp("2026-05-01 09:30"), "2026-05-01T09:30:00"),
    (np.datetime64("2026-05-01T09:30", "ns"), "2026-05-01T09:30:00"),
    (np.datetime64("2026-05-01"), "2026-05-01"),
    (timedelta(minutes=1.5), 90.0),
    (pd.Timedelta(seconds=90), 90.0),
    (np.timedelta64(90 * 10**9, "ns"), 90.0),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (Device.PHONE, "PHONE"),
    (Plan.PAID, "paid"),
    (Tier.GOLD, 3),
    *((unknown, None) for unknown in [*MISSING, math.inf, -np.float32("inf"), Decimal("Infinity")]),
]


@pytest.fixture
def recorded(client_for, live_service):
    """A client of the real service, and the bodies that it has sent."""
    bodies = []

    def forward(request):
        bodies.append(json.loads(request.content or "null"))
        answer = direct.send(request)
        return httpx.Response(answer.status_code, headers=answer.headers, content=answer.content)

    with httpx.Client(verify=False, trust_env=False) as direct:
        yield client_for(live_service.url, forward), bodies


@pytest.mark.parametrize("fallback", [None, "house"])
async def test_a_context_of_everyday_types_gives_a_pull(recorded, name, fallback):
    client, bodies = recorded
    await client.put_experiment(name, ["a"])
    context = {f"f{index}": given for index, (given, _) in enumerate(FEATURES)}

    assert (await client.select(name, context=context, fallback=fallback)).arm == "a"
    expected = {f"f{index}": sent for index, (_, sent) in enumerate(FEATURES) if sent is not None}
    assert json.dumps(bodies[-1]["context"]) == json.dumps(expected)


async def test_a_features_name_may_be_of_any_type(recorded, name):
    client, bodies = recorded
    await client.put_experiment(name, ["a"])
    names = {0: "0", True: "true", np.int64(2): "2", Device.PHONE: "PHONE", Plan.PAID: "paid", ("a", 1): "('a', 1)"}

    assert (await client.select(name, context=dict.fromkeys(names, 1))).arm == "a"
    assert list(bodies[-1]["context"]) == list(names.values())


async def test_one_visitors_bad_data_gives_the_fallback_and_else_an_api_error(client_for, live_service, name, caplog):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["a"])
    bad = {
        "context": [{"f": object()}, {"f": np.arange(2)}, {"f": [1]}, {"f": "x" * 300}, {"f": "\ud83d"}, {"": 1}, [1]],
        "eligible": [[], ["new"], [object()], 7, "a"],
        "unit": ["", "u" * 300, "\ud83d", 1e18],
        "request_id": ["r" * 300, math.inf],
    }
    for field, value in [(field, value) for field, values in bad.items() for value in values]:
        caplog.clear()
        assert await client.select(name, fallback="house", **{field: value}) == Pull("house")
        assert f"fallback arm: {field}" in caplog.text
        with pytest.raises(ApiError) as refused:
            await client.select(name, **{field: value})
        assert (refused.value.status, refused.value.kind, refused.value.field) == (422, "invalid", field)
    assert await client.select(name, context={"f": "x" * 2**20}, fallback="house") == Pull("house")


async def test_a_mistake_in_the_program_is_raised_in_spite_of_a_fallback(client_for, live_service):
    client = client_for(live_service.url)
    for experiment, count, field in [("x" * 200, 1, "experiment"), (object(), 1, "experiment"), ("ads", 0, "count")]:
        with pytest.raises(ApiError) as refused:
            await client.select_batch(experiment, count, fallback="house")
        assert refused.value.field == field


async def test_an_id_that_became_a_float_is_the_same_id(client_for, live_service, name):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["7", "8"], attribution="last_pull")
    pulls = {await client.select(name, eligible=[it], unit=it, request_id=it) for it in SEVENS}
    orders = [Feedback("long", reward=1, experiment=name, unit=it, event_id=it, arm=it) for it in SEVENS]

    assert [pull.arm for pull in pulls] == ["7"]
    assert [it.status for it in await client.feedback_batch(orders)] == ["recorded"] + ["duplicate"] * 6
    for revision in (1.0, np.int64(2), Decimal(3)):
        refund = await client.long(reward=1 / int(revision + 1), experiment=name, unit=7, event_id=7, revision=revision)
        assert refund.status == "recorded"
    assert await client.void_pulls(name, unit=7.0) == 1


async def test_strings_and_fractions_stay_as_they_are(recorded, name):
    client, bodies = recorded
    await client.put_experiment(name, ["a"])
    for unit in ("7.0", "007", "nan", 7.5, 2**70, Decimal(2**70), True):
        await client.select(name, unit=unit)
        assert bodies[-1]["unit"] == str(unit)


async def test_a_missing_value_is_not_given(recorded, name):
    client, bodies = recorded
    await client.put_experiment(name, ["a"])
    for it in MISSING:
        pull = await client.select(name, unit=it, request_id=it, context=it, eligible=["a", it])
        assert bodies[-1].keys() == {"experiment", "eligible", "request_id"} and len(bodies[-1]["request_id"]) == 32
        await client.long(pull.pull_id, 1, event_id=it, revision=it, occurred_at=it, experiment=it, unit=it, arm=it)
        assert bodies[-1] == {"pull_id": pull.pull_id, "reward": 1}
        assert (await client.long(it, 1)).status == "skipped"


@pytest.mark.parametrize("rounded", [float(2**53 + 1), np.float32(2**24 + 1)])
async def test_a_float_that_may_have_lost_digits_is_refused(client_for, rounded):
    client = client_for(answer=lambda request: pytest.fail("nothing should be sent"))

    with pytest.raises(ApiError, match=r"event_id .* lost digits"):
        await client.long("pull", 1, event_id=rounded)
    [receipt] = await client.feedback_batch([Feedback("short", reward=1, experiment="ads", unit=rounded)])
    assert (receipt.code, "lost digits" in receipt.detail) == (422, True)


async def test_a_lone_surrogate_fails_only_its_own_item(client_for, live_service, name):
    client = client_for(live_service.url)
    await client.put_experiment(name, ["a"])
    pull = await client.select(name)

    bad, good = await client.feedback_batch([Feedback("long", pull.pull_id, 1, event_id=it) for it in "\ud83d😀"])

    assert (bad.code, good.status) == (422, "recorded")
    assert bad.detail.startswith("event_id") and "lone surrogate" in bad.detail
    with pytest.raises(ApiError, match="lone surrogate"):
        await client.get_experiment("\ud83d")


def test_a_missing_bound_does_not_widen_a_void():
    now = datetime.now(UTC)
    with Client(transport=httpx.MockTransport(lambda request: pytest.fail("it was sent"))) as client:
        for bounds in ({"start": now, "end": now, "unit": float("nan")}, {"end": pd.NaT, "unit": 7}):
            with pytest.raises(ApiError, match="would void more"):
                client.void_pulls("ads", **bounds)
