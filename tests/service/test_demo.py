import httpx
import pytest

from afterpull.client import AsyncClient
from afterpull.server import demo
from tests.harness import one_store

pytestmark = [pytest.mark.anyio, one_store]


async def test_within_a_minute_the_best_seller_has_the_traffic(api, clock):
    client = AsyncClient("http://localhost", timeout=60, transport=httpx.ASGITransport(api.app))
    await demo.define(client)
    shoppers = demo.Shoppers(client, seed=0)
    for beat in range(round(60 / demo.BEAT_SECONDS)):
        await shoppers.beat(beat * demo.BEAT_SECONDS)
        clock.advance(demo.BEAT_SECONDS)

    stats = await api.stats(demo.EXPERIMENT)
    most_clicked = max(stats["arms"], key=lambda arm: stats["arms"][arm]["short_mean"])
    assert most_clicked == "You won't believe this"
    assert stats["arms"]["Free returns, always"]["probability_best"] > 0.95
    assert [warning["code"] for warning in stats["warnings"]] == ["short_misleads"]
    assert stats["holdout"]["lift"]["lower"] > 0
