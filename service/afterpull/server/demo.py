"""A service with simulated shoppers."""

import asyncio
import socket
import time
from contextlib import suppress
from pathlib import Path

import uvicorn

from ..api.access import Access
from ..api.app import create_app
from ..client import AsyncClient, UnavailableError
from ..store.sqlite import SqliteStore
from ..worker.worker import Worker
from .shoppers import BEAT_SECONDS, Shoppers, define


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
            print(f"Open {url}/dashboard\nSales come seconds late here, not days. Ctrl-C stops it.", flush=True)
            shoppers, started = Shoppers(client), time.monotonic()
            while not server.should_exit and (seconds is None or time.monotonic() - started < seconds):
                with suppress(UnavailableError):
                    await asyncio.gather(shoppers.beat(time.monotonic() - started), asyncio.sleep(BEAT_SECONDS))
    finally:
        server.should_exit = True
