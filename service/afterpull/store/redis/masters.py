"""Finding the master of a key, and connecting to it again after a failure."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from redis.exceptions import MovedError, ResponseError

from ..interface import StoreUnavailableError
from .errors import translated
from .master import Master
from .replicas import Replicas
from .servers import Address, Command
from .topology import Topology

_REUSE_SECONDS = 0.1
_PATIENCE_SECONDS = 0.25


class _SharedAttempt:
    """One attempt at a time, whose outcome serves all who ask while it runs or just after.

    Once one has failed, callers wait only briefly for the next. So a silent server costs them almost no time.
    """

    def __init__(self, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]) -> None:
        self.failure: StoreUnavailableError | None = None
        self._spawn = spawn
        self._task: asyncio.Task[None] | None = None
        self._started_at = 0.0

    async def join(self, attempt: Callable[[], Awaitable[None]]) -> None:
        now = time.monotonic()
        if self._task is None or (self._task.done() and now - self._started_at >= _REUSE_SECONDS):
            self._task, self._started_at = self._spawn(self._run(attempt)), now
        task, patience = self._task, self._started_at + _PATIENCE_SECONDS - now
        if not task.done() and (self.failure is None or patience > 0):
            await asyncio.wait([task], timeout=patience if self.failure else None)
        if task.done():
            task.result()
        if self.failure:
            raise self.failure.again()

    async def _run(self, attempt: Callable[[], Awaitable[None]]) -> None:
        try:
            await attempt()
        except StoreUnavailableError as error:
            self.failure = error.again()
            self.failure.is_lasting = True
        else:
            self.failure = None


class Masters:
    """Each master has connections of its own, so one that is silent holds up no other."""

    def __init__(self, topology: Topology, timeout: float, accept_data_loss: bool) -> None:
        self.topology = topology
        self._new_master = partial(Master, topology, timeout=timeout, accept_data_loss=accept_data_loss)
        self._accept_data_loss = accept_data_loss
        self._latest: dict[Address, Master] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._refreshing = _SharedAttempt(self._spawn)
        self._connecting: dict[Address, _SharedAttempt] = {}

    @property
    def connected(self) -> list[Master]:
        return [master for address in self.topology.masters if (master := self._connected_at(address))]

    async def of(self, key: str) -> Master:
        if master := self._connected_at(address := self.topology.address_of(key)):
            return master
        await self._refresh(address)
        if (address := self.topology.address_of(key)) is None:
            raise StoreUnavailableError("Redis: no node of the cluster serves this slot")
        return await self.at(address)

    async def addresses(self) -> list[Address]:
        away = [address for address in self.topology.masters if not self._connected_at(address)]
        if away or not self.topology.masters:
            await self._refresh(away[0] if away else None)
        return list(self.topology.masters)

    async def at(self, address: Address) -> Master:
        if not self._connected_at(address):
            attempt = self._connecting.setdefault(address, _SharedAttempt(self._spawn))
            if (last := self._latest.get(address)) and last.failure and last.failure.is_lasting:
                attempt.failure = attempt.failure or last.failure
            await attempt.join(partial(self._connect, address))
        return self._latest[address]

    async def call(self, master: Master, command: Command, *, is_write: bool = False) -> Any:
        try:
            return await master.call(command, is_write=is_write)
        except ResponseError as error:
            if isinstance(error, MovedError):
                with suppress(StoreUnavailableError):
                    await self._refresh(None)
            raise translated(error) from error

    async def close(self) -> None:
        while self._tasks:  # before Python 3.12, redis-py can lose a cancellation
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=_PATIENCE_SECONDS)

    def _connected_at(self, address: Address | None) -> Master | None:
        master = self._latest.get(address) if address else None
        return None if master is None or master.failure else master

    async def _refresh(self, suspect: Address | None) -> None:
        """If nobody answers, the masters that were last found will do: one that has been replaced has no replicas."""
        try:
            await self._refreshing.join(partial(self.topology.refresh, suspect))
        except StoreUnavailableError:
            if not self.topology.masters:
                raise

    async def _connect(self, address: Address) -> None:
        ready = asyncio.get_running_loop().create_future()
        master = self._new_master(address=address)

        def take_up(master: Master) -> None:
            self._latest[address] = master
            ready.set_result(None)

        running = self._spawn(master.run(self._replicas_of, take_up))
        await asyncio.wait([ready, running], return_when=asyncio.FIRST_COMPLETED)
        if running.done():
            running.result()
        if master.failure:
            raise master.failure

    def _replicas_of(self, master: Master) -> Replicas:
        """A master that has just been promoted has lost no replica. Any other is expected to have those that it had."""
        info, before = master.info, self._latest.get(master.address)
        if self._accept_data_loss:
            return Replicas(master.address, awaited=0)
        if before and (before.info.process, before.info.history) == (info.process, info.history):
            return before.replicas
        if info.earlier_history in {it.info.history for it in self._latest.values()}:
            return Replicas(master.address, awaited=0)
        return Replicas(master.address, awaited=max(info.has_had_replicas, before.replicas.awaited if before else 0))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
