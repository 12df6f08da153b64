"""The demo's simulated shop. Its shoppers click one ad most, but fill their carts and buy after others."""

import asyncio
import heapq
from typing import Any, NamedTuple

import numpy as np

from ..client import AsyncClient, Feedback, Pull

ADS, CAROUSEL, CATALOG = "spring-ads", "home-carousel", "recommendations"
BEAT_SECONDS = 0.1
SOLD_OUT_SECONDS = 70  # from then on the best ad's offer is gone, and another takes the lead


class Appeal(NamedTuple):
    clicks: float  # per view
    carts: float  # per click
    complaints: float = 0.002  # per view


_ADS = {
    "You won't believe this": Appeal(0.30, 0.04),
    "20% off today": Appeal(0.16, 0.22),
    "Free returns, always": Appeal(0.14, 0.72),
    "New for spring": Appeal(0.11, 0.55),
    "Full-screen pop-up": Appeal(0.05, 0.10, complaints=0.15),
    "House ad": Appeal(0.06, 0.30),
}
_SOLD_OUT, _CARTS_LEFT = "Free returns, always", 0.1
_CLICKS_ON_PHONES = {"20% off today": 2.5, "Free returns, always": 0.6, "New for spring": 0.5}
_ITEMS = {
    "Kettle": Appeal(0.20, 0.3),
    "Lamp": Appeal(0.30, 0.45),
    "Rug": Appeal(0.10, 0.45),
    "Mug": Appeal(0.35, 0.15),
    "Vase": Appeal(0.15, 0.3),
}
_SLOTS = (1.0, 0.6, 0.35)
_ADDED_BY_A_VISITOR = Appeal(0.1, 0.15)
# The shop's own ranker scores products by their clicks, and does not know that some categories sell better.
_CARTS_BY_CATEGORY = {"Kitchen": 0.7, "Garden": 0.3, "Lighting": 0.3, "Gadget": 0.08}
_PRODUCTS, _CANDIDATES = 400, 10
_SALES_PER_CART, _ORDER_VALUES = 0.7, (25, 55)
_VIEWS_PER_BATCH, _REQUESTS_PER_BEAT = 20, 3
_CART_DELAY, _SALE_DELAY, _WINDOW = 0.4, 3.0, 15.0  # the delays are medians


async def define(client: AsyncClient) -> None:
    signals = {"cart": {"label": "carts"}}
    terms: dict[str, Any] = {
        "window_seconds": _WINDOW,
        "long_max": 60,
        "short_label": "clicks",
        "long_label": "revenue",
    }
    await client.put_experiment(
        ADS,
        _ADS,
        holdout={"arm": "House ad", "share": 0.1},
        signals=signals | {"complaint": {"label": "complaints", "at_most": 0.02}},
        description="Carts expose the clickbait, and phones and desktops like different ads. "
        f"After {SOLD_OUT_SECONDS} seconds, the best offer runs out",
        **terms,
    )
    await client.put_experiment(
        CAROUSEL,
        _ITEMS,
        holdout={"arm": "Rug", "share": 0.1},
        signals=signals,
        description="Three of five products on the home page",
        **terms,
    )
    await client.put_experiment(
        CATALOG,
        catalog=True,
        holdout={"share": 0.2},
        signals=signals,
        description=f"One of {_PRODUCTS} products, against a ranker that knows only their clicks",
        **terms,
    )


class Shoppers:
    def __init__(self, client: AsyncClient, seed: int | None = None) -> None:
        self._client = client
        self._rng = np.random.default_rng(seed)
        self._seconds = 0.0
        self._coming: list[tuple[float, str, str, float]] = []  # a heap of times, signals, pull ids and amounts
        self._products: dict[str, Appeal] = {}
        self._candidates: list[dict[str, Any]] = []
        for number, category in enumerate(self._rng.choice(list(_CARTS_BY_CATEGORY), _PRODUCTS).tolist(), start=1):
            name, clicks = f"{category} {number}", self._rng.uniform(0.15, 0.35)
            features = {"category": category, "score": round(clicks, 3), "new": self._rng.random() < 0.3}
            self._products[name] = Appeal(clicks, _CARTS_BY_CATEGORY[category])
            self._candidates.append({"arm": name, "features": features})

    async def beat(self, seconds: float) -> None:
        """Show some ads, carousels and products, and post the events that have fallen due."""
        await self.show_ads(seconds)
        await self.show_products(seconds)

    async def show_ads(self, seconds: float) -> None:
        self._seconds = seconds
        # Batches are small and their clicks follow at once, since a click that is on its way counts as none.
        for device in ("phone", "desktop") * 2:
            await self._advertise(device)
            await self._post_due()

    async def show_products(self, seconds: float) -> None:
        self._seconds = seconds
        shows = (self._show_carousel, self._recommend) * _REQUESTS_PER_BEAT
        await asyncio.gather(*(show() for show in shows))
        await self._post_due()

    async def _advertise(self, device: str) -> None:
        context = {"device": device, "member": self._rng.random() < 0.5}
        for pull in await self._client.select_batch(ADS, _VIEWS_PER_BATCH, context=context):
            clicks, carts, complaints = _ADS.get(pull.arm, _ADDED_BY_A_VISITOR)
            clicks *= _CLICKS_ON_PHONES.get(pull.arm, 1) if device == "phone" else 1
            carts *= _CARTS_LEFT if pull.arm == _SOLD_OUT and self._seconds > SOLD_OUT_SECONDS else 1
            self._react(pull, clicks, carts)
            if self._rng.random() < complaints:
                self._schedule("complaint", pull, _CART_DELAY * self._rng.lognormal(0, 0.5))

    async def _show_carousel(self) -> None:
        for pull, seen in zip(await self._client.select_slate(CAROUSEL, len(_SLOTS)), _SLOTS, strict=False):
            clicks, carts, _ = _ITEMS.get(pull.arm, _ADDED_BY_A_VISITOR)
            self._react(pull, clicks * seen, carts)

    async def _recommend(self) -> None:
        found = (self._candidates[at] for at in self._rng.choice(_PRODUCTS, _CANDIDATES, replace=False))
        ranked = sorted(found, key=lambda candidate: -candidate["features"]["score"])
        for pull in await self._client.select_batch(CATALOG, _VIEWS_PER_BATCH // 2, candidates=ranked):
            clicks, carts, _ = self._products[pull.arm]
            self._react(pull, clicks, carts)

    def _react(self, pull: Pull, clicks: float, carts: float) -> None:
        if self._rng.random() >= clicks:
            return
        self._schedule("short", pull, 0)
        if self._rng.random() >= carts:
            return
        to_cart, to_sale = self._rng.lognormal(0, 0.5, 2) * (_CART_DELAY, _SALE_DELAY)
        self._schedule("cart", pull, to_cart)
        if self._rng.random() < _SALES_PER_CART:
            self._schedule("long", pull, to_cart + to_sale, round(self._rng.uniform(*_ORDER_VALUES), 2))

    def _schedule(self, signal: str, pull: Pull, delay: float, amount: float = 1) -> None:
        heapq.heappush(self._coming, (self._seconds + delay, signal, str(pull.pull_id), amount))

    async def _post_due(self) -> None:
        due = []
        while self._coming and self._coming[0][0] <= self._seconds:
            due.append(Feedback(*heapq.heappop(self._coming)[1:]))
        await self._client.feedback_batch(due)
