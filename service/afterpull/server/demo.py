"""A service with simulated shoppers, who click one ad most and buy from another."""

import asyncio
import heapq
import socket
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import uvicorn

from ..api.access import Access
from ..api.app import create_app
from ..client import AsyncClient, Feedback, UnavailableError
from ..operations.worker import Worker
from ..storage.sqlite import SqliteStore

EXPERIMENT = "spring-ads"
# ad: (clicks a view, purchases a click)
ADS = {
    "You won't believe this": (0.30, 0.03),
    "20% off today": (0.18, 0.15),
    "Free returns, always": (0.12, 0.40),
    "New for spring": (0.10, 0.17),
    "House ad": (0.06, 0.20),
}
_VIEWS_A_BEAT = 50
BEAT_SECONDS = 0.1
_MEDIAN_DELAY = 4.0
_WINDOW = 25.0


async def run_demo(folder: Path, port: int, seconds: float | None) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = create_app(Worker(SqliteStore(str(folder / "demo.db"), timeout=2)), Access())
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        traffic = asyncio.create_task(_shop(url, server, seconds))
        try:
            await server.serve([listener])
        finally:
            traffic.cancel()
        with suppress(asyncio.CancelledError):
            await traffic


async def _shop(url: str, server: uvicorn.Server, seconds: float | None) -> None:
    try:
        async with AsyncClient(url, timeout=10, trust_env=False) as client:
            await define(client)
            print(f"Open {url}/dashboard\nPurchases come seconds late here, not days. Ctrl-C stops it.", flush=True)
            shoppers, started = Shoppers(client), time.monotonic()
            while not server.should_exit and (seconds is None or time.monotonic() - started < seconds):
                with suppress(UnavailableError):
                    await asyncio.gather(shoppers.beat(time.monotonic()), asyncio.sleep(BEAT_SECONDS))
    finally:
        server.should_exit = True


async def define(client: AsyncClient) -> None:
    holdout = {"arm": "House ad", "share": 0.1}
    await client.put_experiment(EXPERIMENT, list(ADS), window_seconds=_WINDOW, holdout=holdout)


class Shoppers:
    def __init__(self, client: AsyncClient, seed: int | None = None) -> None:
        self._client = client
        self._rng = np.random.default_rng(seed)
        self._purchases: list[tuple[float, str]] = []

    async def beat(self, now: float) -> None:
        """Show some ads, and post their clicks and the purchases that have fallen due."""
        feedback = []
        for pull in await self._client.select_batch(EXPERIMENT, _VIEWS_A_BEAT):
            click_rate, purchase_rate = ADS.get(pull.arm, (0.1, 0.1))  # a visitor may add an ad of their own
            if self._rng.random() < click_rate:
                feedback.append(Feedback("short", pull.pull_id, 1))
                if self._rng.random() < purchase_rate:
                    due = now + _MEDIAN_DELAY * self._rng.lognormal(0, 0.7)
                    heapq.heappush(self._purchases, (due, str(pull.pull_id)))
        while self._purchases and self._purchases[0][0] <= now:
            feedback.append(Feedback("long", heapq.heappop(self._purchases)[1], 1))
        await self._client.feedback_batch(feedback)
