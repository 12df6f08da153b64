"""A shop with afterpull behind its home-page banner.

    afterpull serve --config examples/experiments.toml
    uvicorn examples.ad_backend:app --port 8001

A shopper keeps one banner for a day. The order system knows only users and orders, and the shop stores nothing.
"""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from afterpull.client import AsyncClient, ClientError, Feedback

EXPERIMENT = "ads"
HOUSE_AD = "house-ad"
MEMBERS_ONLY = "discount"
HEADLINES = {"free-returns": "Free returns, always", MEMBERS_ONLY: "20% off for members", HOUSE_AD: "See what is new"}

_service = {"url": os.environ.get("AFTERPULL_URL", "http://127.0.0.1:8000"), "key": os.environ.get("AFTERPULL_KEY")}
# A page cannot wait, but an upload can.
for_pages = AsyncClient(**_service, timeout=float(os.environ.get("AD_BUDGET_SECONDS", 0.25)))
for_orders = AsyncClient(**_service, timeout=10)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with for_pages, for_orders:
        yield


app = FastAPI(lifespan=lifespan)


class Order(BaseModel):
    order_id: int
    user: int
    total: float  # after any refunds
    refunds: int = 0  # how many there have been
    placed_at: datetime

    def as_feedback(self) -> Feedback:
        return Feedback(
            "long",
            reward=self.total,
            experiment=EXPERIMENT,
            unit=self.user,
            event_id=self.order_id,
            revision=self.refunds,
            occurred_at=self.placed_at,
        )


@app.get("/ad")
async def show_ad(user: int, member: bool = False, device: str | None = None) -> dict[str, str]:
    """If afterpull is away, the page gets the house ad within the time budget."""
    eligible = [ad for ad in HEADLINES if member or ad != MEMBERS_ONLY]
    context = {"device": device, "member": member}
    pull = await for_pages.select(EXPERIMENT, eligible=eligible, context=context, unit=user, fallback=HOUSE_AD)
    return {"headline": HEADLINES[pull.arm], "link": f"/click?pull_id={pull.pull_id or ''}"}


@app.get("/click")
async def click(pull_id: str, later: BackgroundTasks) -> RedirectResponse:
    later.add_task(record_click, pull_id or None)
    return RedirectResponse("/shop")


async def record_click(pull_id: str | None) -> None:
    try:
        await for_pages.short(pull_id, 1)
    except ClientError as error:  # a lost click is a small loss, and the shopper has moved on
        logging.warning("A click was not recorded: %s", error)


@app.post("/orders")
async def upload_orders(orders: list[Order]) -> dict[int, str]:
    """The nightly upload of the orders that were placed or refunded. If it fails, run it again: each counts once."""
    receipts = await for_orders.feedback_batch(order.as_feedback() for order in orders)
    return {order.order_id: receipt.status for order, receipt in zip(orders, receipts, strict=True)}


@app.get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok"}
