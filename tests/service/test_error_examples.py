import asyncio

import pytest

from afterpull.api.access import Access
from afterpull.api.error_examples import ERRORS
from tests.harness import ok, one_store

pytestmark = [pytest.mark.anyio, one_store]


async def test_each_example_error_is_one_that_the_service_really_gives(api, start_worker, clock):
    locked = await start_worker(access=Access({"client": ["key"]}))
    await api.define(retention_seconds=1_000_000)
    answered, pending = await api.select(request_id="r"), await api.select()
    await api.feedback("long", answered, 1)
    cursor = ok(await api.get("/experiments/ads/pulls?settled=true"))["next"]
    cramped = await start_worker(queue_limit=1000)
    floods = [cramped.post("/select/batch", json={"experiment": "ads", "count": 1000}) for _ in range(2)]
    found = {
        "unauthorized": await locked.get("/experiments"),
        "forbidden": await locked.get("/experiments", headers={"authorization": "Bearer key"}),
        "unknown_experiment": await api.get("/experiments/asd"),
        "unknown_pull": await api.feedback("long", {"pull_id": "x"}, 1),
        "unknown_import": await api.delete("/experiments/ads/imports/0"),
        "missing_parts": await api.post(
            "/experiments/ads/imports", json={"id": "0" * 16, "digest": "0" * 16, "source": ""}
        ),
        "reused_request_id": await api.post("/select", json={"experiment": "ads", "request_id": "r", "unit": "u"}),
        "different_reward": await api.feedback("long", answered, 0.5),
        "fixed_field": await api.patch("/experiments/ads", json={"long_max": 500}),
        "precondition_failed": await api.put("/experiments/ads", json={"arms": ["a"]}, headers={"if-none-match": "*"}),
        "too_large": await api.post("/select", json=" " * 2**20),
        "unsupported_media_type": await api.post("/select", data={"experiment": "ads"}),
        "invalid": await api.post("/select", json={"experiment": "ads", "colour": "red"}),
        "overloaded": (await asyncio.gather(*floods))[1],
    }
    clock.advance(700_000)
    found["closed"] = await api.feedback("long", pending, 1)
    clock.advance(2_000_000)
    found["cursor_expired"] = await api.get(f"/experiments/ads/pulls?settled=true&after={cursor}")
    assert {name: it.json()["detail"] for name, it in found.items()} == {name: ERRORS[name].detail for name in found}
    assert ERRORS.keys() - found.keys() == {"bad_request", "unavailable"}  # these need a broken connection
