"""An ad slot with afterpull behind it.

    afterpull serve --config examples/experiments.toml
    uvicorn examples.ad_backend:app --port 8001

The pull id travels with the ad: in its link, and then in the order. Nothing else needs to be stored.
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

HOUSE_AD = "house-ad"
MEMBERS_ONLY = "discount"
HEADLINES = {"free-returns": "Free returns, always", MEMBERS_ONLY: "20% off for members", HOUSE_AD: "See what is new"}

afterpull = AsyncClient(
    os.environ.get("AFTERPULL_URL", "http://127.0.0.1:8000"),
    key=os.environ.get("AFTERPULL_KEY"),
    timeout=float(os.environ.get("AD_BUDGET_SECONDS", 0.25)),
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with afterpull:
        yield


app = FastAPI(lifespan=lifespan)


class Order(BaseModel):
    order_id: str
    pull_id: str
    total: float
    placed_at: datetime


@app.get("/ad")
async def show_ad(user: str, member: bool = False) -> dict[str, str]:
    """If afterpull is away, the page gets the house ad within the time budget."""
    eligible = [ad for ad in HEADLINES if member or ad != MEMBERS_ONLY]
    pull = await afterpull.select("ads", eligible=eligible, unit=user, fallback=HOUSE_AD)
    return {"headline": HEADLINES[pull.arm], "link": f"/click?pull_id={pull.pull_id or ''}"}


@app.get("/click")
async def click(pull_id: str, later: BackgroundTasks) -> RedirectResponse:
    later.add_task(record_click, pull_id or None)
    return RedirectResponse("/shop")


async def record_click(pull_id: str | None) -> None:
    try:
        await afterpull.short(pull_id, 1)
    except ClientError as error:  # a lost click is a small loss, and the shopper has moved on
        logging.warning("A click was not recorded: %s", error)


@app.post("/orders")
async def upload_orders(orders: list[Order]) -> dict[str, str]:
    """The nightly upload. If it fails, run it again: each order counts once."""
    items = (Feedback("long", it.pull_id, it.total, occurred_at=it.placed_at, event_id=it.order_id) for it in orders)
    receipts = await afterpull.feedback_batch(items)
    return {order.order_id: receipt.status for order, receipt in zip(orders, receipts, strict=True)}


@app.get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok"}
