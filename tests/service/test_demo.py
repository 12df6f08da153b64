import itertools

import httpx
import pytest

from afterpull.client import AsyncClient
from afterpull.server import shoppers
from tests.harness import one_store

pytestmark = [pytest.mark.anyio, one_store]
PRODUCT_BEATS = 200  # the carousel and the catalogue need no more than these


@pytest.mark.slow
async def test_the_demo_shows_context_slots_a_funnel_a_catalogue_and_a_change_of_leader(api, clock):
    client = AsyncClient("http://localhost", timeout=60, transport=httpx.ASGITransport(api.app))
    await shoppers.define(client)
    shop, beats = shoppers.Shoppers(client, seed=0), itertools.count()

    async def stats_at(seconds):
        while (beat := next(beats)) * shoppers.BEAT_SECONDS < seconds:
            show = shop.beat if beat < PRODUCT_BEATS else shop.show_ads
            await show(beat * shoppers.BEAT_SECONDS)
            clock.advance(shoppers.BEAT_SECONDS)
            if beat % 30 == 0:
                await api.learn()
        return await api.stats(shoppers.ADS)

    before, after = await stats_at(shoppers.SOLD_OUT_SECONDS), await stats_at(shoppers.SOLD_OUT_SECONDS + 45)
    segments = {it["when"].get("device"): it["best_arm"] for it in before["context"]["segments"]}
    assert (segments["phone"], segments["desktop"]) == ("20% off today", "Free returns, always")
    leader, sold_out = (it["arms"]["Free returns, always"] for it in (before, after))
    assert (
        leader["pulls"] / before["pulls"]
        > 0.3
        > (sold_out["pulls"] - leader["pulls"]) / (after["pulls"] - before["pulls"])
    )
    # The policy leaves the arm within seconds, so the change may stay too little measured for a warning.
    was, now = (it["current"]["long"] for it in (leader, sold_out))
    assert now["estimate"] < 0.7 * was["estimate"] and now["lower"] < 0.25 * was["estimate"]
    assert before["holdout"]["lift"]["lower"] > 0
    last_slot = (await api.stats(shoppers.CAROUSEL))["slots"][-1]
    assert 0.2 < last_slot["estimate"] < 0.6 and last_slot["upper"] < 1  # 0.35, within three standard errors

    bait = before["arms"]["You won't believe this"]
    assert bait["short_mean"] > leader["short_mean"] and bait["pulls"] < leader["pulls"] / 10
    assert bait["signals"]["cart"]["estimate"] < leader["signals"]["cart"]["estimate"] / 2
    assert [name for name, arm in after["arms"].items() if arm["stopped_by"]] == ["Full-screen pop-up"]
    catalog = await api.stats(shoppers.CATALOG)
    matters = {it["name"]: it["matters"] for it in catalog["candidates"]["features"] if not it["visitor_feature"]}
    assert matters["category"] and not matters["new"]
    assert catalog["catalog"]["arms"] > 100 and catalog["holdout"]["gain"]["long"]["total"]["lower"] > 0
