"""The demo's simulated shop. Its shoppers click one ad most, and buy from others."""

import asyncio
import heapq
from typing import Any

import numpy as np

from ..client import AsyncClient, Feedback, Pull

ADS, CAROUSEL = "spring-ads", "home-carousel"
BEAT_SECONDS = 0.1
SOLD_OUT_SECONDS = 70  # from then on the best ad's offer is gone, and another takes the lead

# arm: (clicks per view, sales per click)
_ADS = {
    "You won't believe this": (0.30, 0.03),
    "20% off today": (0.16, 0.15),
    "Free returns, always": (0.14, 0.50),
    "New for spring": (0.11, 0.40),
    "House ad": (0.06, 0.20),
}
_ITEMS = {"Kettle": (0.20, 0.2), "Lamp": (0.30, 0.3), "Rug": (0.10, 0.3), "Mug": (0.35, 0.1), "Vase": (0.15, 0.2)}
_ADDED_BY_A_VISITOR = (0.1, 0.1)
_SOLD_OUT, _SALES_LEFT = "Free returns, always", 0.1
_CLICKS_ON_PHONES = {"20% off today": 2.5, "Free returns, always": 0.6, "New for spring": 0.5}
_SLOTS = (1.0, 0.6, 0.35)
_VIEWS_PER_BATCH, _SLATES_PER_BEAT = 20, 3
_MEDIAN_DELAY, _WINDOW = 3.0, 15.0


async def define(client: AsyncClient) -> None:
    terms: dict[str, Any] = {"window_seconds": _WINDOW, "short_label": "clicks", "long_label": "sales"}
    story = f"Phones and desktops like different ads. After {SOLD_OUT_SECONDS} seconds, the best offer runs out"
    await client.put_experiment(ADS, _ADS, holdout={"arm": "House ad", "share": 0.1}, description=story, **terms)
    await client.put_experiment(CAROUSEL, _ITEMS, description="Three of five products on the home page", **terms)


class Shoppers:
    def __init__(self, client: AsyncClient, seed: int | None = None) -> None:
        self._client = client
        self._rng = np.random.default_rng(seed)
        self._sales: list[tuple[float, str]] = []

    async def beat(self, seconds: float) -> None:
        """Show some ads and carousels, and post their clicks and the sales that have fallen due."""
        # Batches are small and their clicks follow at once, since a click that is on its way counts as none.
        for device in ("phone", "desktop") * 2:
            feedback = []
            context = {"device": device, "member": self._rng.random() < 0.5}
            for pull in await self._client.select_batch(ADS, _VIEWS_PER_BATCH, context=context):
                clicks, sales = _ADS.get(pull.arm, _ADDED_BY_A_VISITOR)
                clicks *= _CLICKS_ON_PHONES.get(pull.arm, 1) if device == "phone" else 1
                sales *= _SALES_LEFT if pull.arm == _SOLD_OUT and seconds > SOLD_OUT_SECONDS else 1
                feedback += self._react(pull, clicks, sales, seconds)
            await self._client.feedback_batch(feedback)
        feedback = []
        slates = (self._client.select_slate(CAROUSEL, len(_SLOTS)) for _ in range(_SLATES_PER_BEAT))
        for slate in await asyncio.gather(*slates):
            for pull, seen in zip(slate, _SLOTS, strict=False):
                clicks, sales = _ITEMS.get(pull.arm, _ADDED_BY_A_VISITOR)
                feedback += self._react(pull, clicks * seen, sales, seconds)
        while self._sales and self._sales[0][0] <= seconds:
            feedback.append(Feedback("long", heapq.heappop(self._sales)[1], 1))
        await self._client.feedback_batch(feedback)

    def _react(self, pull: Pull, clicks: float, sales: float, seconds: float) -> list[Feedback]:
        if self._rng.random() >= clicks:
            return []
        if self._rng.random() < sales:
            heapq.heappush(self._sales, (seconds + _MEDIAN_DELAY * self._rng.lognormal(0, 0.5), str(pull.pull_id)))
        return [Feedback("short", pull.pull_id, 1)]
