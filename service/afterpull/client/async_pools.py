"""The async client's connections: a pool for each event loop, which loses none of them in an outage."""

import asyncio
import heapq
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any

import httpx

from .calls import Call
from .pools import DEFAULT_LIMITS, pool_size, request_for, with_key


class AsyncPool:
    """Each connection has an httpx client of its own.

    httpcore inspects all connections of a pool for every request. After an outage has opened a hundred, that doubles
    the cost of a request, and a busy loop never works off its queue.
    """

    def __init__(self, make_client: Callable[[int], httpx.AsyncClient], size: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._make_client = make_client
        self._clients = [make_client(0)]
        self._idle = [0]  # a heap of positions in `_clients`, so that light traffic keeps to the first few
        self._turns = asyncio.Semaphore(size)
        self._sending: set[asyncio.Task[httpx.Response]] = set()
        self._lifetime = _until_closed(self._clients, self._sending)

    def is_usable(self) -> bool:
        return self._loop is asyncio.get_running_loop() and not self._clients[0].is_closed

    async def open(self) -> None:
        await anext(self._lifetime)

    async def aclose(self) -> None:
        await self._lifetime.aclose()

    async def send(self, call: Call[Any], content: bytes | None, timeout: float) -> httpx.Response:
        """A request that has started is left to httpx's own time-outs, since cancelling it can lose its connection."""
        request = request_for(self._clients[0], call, content, timeout)
        async with asyncio.timeout(timeout):
            await self._turns.acquire()
            sending = asyncio.create_task(self._send_in_turn(request))
            self._sending.add(sending)
            sending.add_done_callback(self._end_turn)
            await asyncio.wait([sending])  # unlike `await sending`, this passes no cancellation on
        if sending.cancelled():
            raise httpx.CloseError("the client was closed")
        return sending.result()

    async def _send_in_turn(self, request: httpx.Request) -> httpx.Response:
        if not self.is_usable():
            raise httpx.CloseError("the client was closed")
        if not self._idle:
            self._clients.append(self._make_client(len(self._clients)))
            self._idle.append(len(self._clients) - 1)
        position = heapq.heappop(self._idle)
        try:
            return await self._clients[position].send(request)
        finally:
            heapq.heappush(self._idle, position)

    def _end_turn(self, sending: asyncio.Task[httpx.Response]) -> None:
        self._sending.remove(sending)
        self._turns.release()
        if not sending.cancelled():
            sending.exception()  # or asyncio would log the failure of a request that nobody waits for


class AsyncPools:
    """A pool for the event loop that each thread runs, since a connection works only in the loop that made it."""

    def __init__(self, url: str, key: str | None, options: Mapping[str, Any]) -> None:
        # The clients share one TLS context, which is slow to make, and one jar for a load balancer's cookies.
        tls = {name: options[name] for name in ("verify", "cert", "trust_env") if name in options}
        jar = httpx.Cookies(options.get("cookies")).jar
        shared = {"base_url": url, "verify": httpx.create_ssl_context(**tls), "cert": None, "cookies": jar}
        self._make_client = partial(_one_connection, key, {**options, **shared})
        self._make_client(0)  # so that a wrong option raises now, and not in a select
        self._size = pool_size(options)
        self._thread = threading.local()
        self._is_closed = False

    async def of_running_loop(self) -> AsyncPool:
        if self._is_closed:
            raise RuntimeError("The client has been closed.")
        if (pool := self._current()) is None:
            pool = self._thread.pool = AsyncPool(self._make_client, self._size)
            await pool.open()
        return pool

    async def aclose(self) -> None:
        """The pools of other loops close when those end."""
        self._is_closed = True
        if pool := self._current():
            del self._thread.pool
            await pool.aclose()

    def _current(self) -> AsyncPool | None:
        pool: AsyncPool | None = getattr(self._thread, "pool", None)
        return pool if pool and pool.is_usable() else None


def _one_connection(key: str | None, options: Mapping[str, Any], position: int) -> httpx.AsyncClient:
    limits = options.get("limits", DEFAULT_LIMITS)
    is_kept = limits.max_keepalive_connections is None or position < limits.max_keepalive_connections
    own = httpx.Limits(max_keepalive_connections=int(is_kept), keepalive_expiry=limits.keepalive_expiry)
    return with_key(httpx.AsyncClient(**{**options, "limits": own}), key)


async def _until_closed(
    clients: list[httpx.AsyncClient], sending: set[asyncio.Task[Any]]
) -> AsyncGenerator[None, None]:
    """A generator, because `asyncio.run` closes those that are suspended before it closes their loop."""
    try:
        yield
    finally:
        for task in sending:
            task.cancel()
        for client in clients:
            await client.aclose()
        await asyncio.gather(*sending, return_exceptions=True)
