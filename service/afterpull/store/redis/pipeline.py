"""Sending the commands of many experiments to one master together."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ReadOnlyError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

from ..interface import StoreUnavailableError
from .errors import is_redirection
from .replicas import Replicas
from .scripts import wait_for_replicas
from .servers import Command, reply_from, send

_COMMANDS_PER_BATCH = 64
_RENEWED_AFTER = 0.05  # of the timeout


class _Call(NamedTuple):
    command: Command
    is_write: bool
    reply: asyncio.Future[Any]

    def answer(self, reply: object) -> None:
        if self.reply.done():
            return
        if isinstance(reply, Exception):
            self.reply.set_exception(reply)
        else:
            self.reply.set_result(reply)


class Pipeline:
    """Commands that wait at the same time share one write to the socket, one sync and one wait for the replicas.

    Each succeeds or fails alone, and one whose caller has left is not sent. If a connection fails, all fail, and
    the pipeline is never used again.
    """

    def __init__(
        self,
        connections: Iterable[AbstractConnection],
        replicas: Replicas,
        spare_key: str,
        patience: float,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._connections = list(connections)
        self._idle = deque(self._connections)
        self._timeout = self._idle[0].socket_timeout
        for connection in self._idle:
            connection.socket_timeout = None  # a batch has one timer, and not one for each reply
        self._replicas, self._spare_key, self._patience = replicas, spare_key, patience
        self._on_failure = on_failure
        self._waiting: deque[_Call] = deque()
        self._senders: dict[asyncio.Task[None], list[_Call]] = {}  # each with the batch that it has in flight
        self._is_starting = False

    def call(self, command: Command, is_write: bool) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        self._waiting.append(_Call(command, is_write, reply := loop.create_future()))
        if self._idle and not self._is_starting:
            self._is_starting, batch = True, list[_Call]()
            self._senders[loop.create_task(self._send_all(self._idle.popleft(), batch))] = batch
        return reply

    async def close(self, error: StoreUnavailableError) -> None:
        for calls in (*self._senders.values(), self._waiting):
            for call in calls:
                call.answer(error)
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    def release(self) -> None:
        """Before the connections go back to their pool."""
        for connection in self._connections:
            connection.socket_timeout = self._timeout

    async def _send_all(self, connection: AbstractConnection, batch: list[_Call]) -> None:
        self._is_starting = False
        try:
            while self._waiting:
                taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), _COMMANDS_PER_BATCH))]
                batch[:] = (call for call in taken if not call.reply.done())
                async with asyncio.timeout(self._timeout) as timer:
                    await self._send(connection, batch, timer)
        except TimeoutError:
            self._on_failure(RedisTimeoutError(f"No reply within {self._timeout:g} seconds"))
        except Exception as error:
            self._on_failure(error)
        else:
            self._idle.append(connection)
            del self._senders[asyncio.current_task()]  # type: ignore[arg-type]

    async def _send(self, connection: AbstractConnection, batch: list[_Call], timer: asyncio.Timeout) -> None:
        replicas, sent_at = self._replicas, time.monotonic()
        awaited = replicas.awaited if any(call.is_write for call in batch) else 0
        waiting = wait_for_replicas(self._spare_key, awaited, self._patience) if awaited else ()
        await send(connection, [*(call.command for call in batch), *waiting])
        written, timed_from = [], sent_at
        for call in batch:
            if isinstance(reply := await reply_from(connection), ReadOnlyError):
                raise reply
            if self._timeout and (now := time.monotonic()) > timed_from + _RENEWED_AFTER * self._timeout:
                timer.reschedule(asyncio.get_running_loop().time() + self._timeout)  # it is slow, but not silent
                timed_from = now
            if call.is_write and not isinstance(reply, ResponseError):
                written.append((call, reply))
            else:
                call.answer(reply)
        refusal = self._refusal([await reply_from(connection) for _ in waiting], awaited, sent_at)
        for call, reply in written:
            call.answer(refusal or reply)

    def _refusal(self, replies: list[Any], awaited: int, sent_at: float) -> Exception | None:
        """Why the writes of a batch cannot be acknowledged, given the replies to its wait."""
        for error in replies:
            if isinstance(error, ResponseError):
                if is_redirection(error):
                    raise error
                return error
        if awaited and replies[-1] >= awaited:
            return None
        if awaited and replies[-1] < self._replicas.awaited:
            self._replicas.lose(sent_at)
        reason = self._replicas.refusal(time.monotonic())
        return StoreUnavailableError(f"Redis: {reason}") if reason else None
