"""Sending the commands of many experiments to one Redis together."""

import asyncio
from collections import deque
from typing import Any, TypeAlias

import hiredis
from redis.exceptions import ReadOnlyError, ResponseError

Command: TypeAlias = tuple[Any, ...]

_CONNECTIONS = 2  # while Redis syncs one batch to disk, the next can be on its way
_COMMANDS_PER_BATCH = 32


class Pipeline:
    """Commands that wait at the same time share one write to the socket, and so one sync of Redis's log.

    Each succeeds or fails alone, unless the connection fails. One whose caller has left is not sent. Once it has
    been sent it is seen through, because redis-py looks for another server only after an error of its own.
    """

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._waiting: deque[tuple[Command, asyncio.Future[Any]]] = deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._is_starting = False

    def call(self, *command: Any) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        self._waiting.append((command, reply := loop.create_future()))
        if not self._is_starting and len(self._senders) < _CONNECTIONS:
            self._is_starting = True
            self._senders.add(loop.create_task(self._send_all()))
        return reply

    def close(self) -> None:
        for sender in self._senders:
            sender.cancel()

    async def _send_all(self) -> None:
        self._is_starting = False
        try:
            while self._waiting:
                batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _COMMANDS_PER_BATCH))]
                try:
                    await self._send([(command, reply) for command, reply in batch if not reply.done()])
                except Exception as error:
                    for _, reply in batch:
                        if not reply.done():
                            reply.set_exception(error)
        finally:
            self._senders.discard(asyncio.current_task())

    async def _send(self, batch: list[tuple[Command, asyncio.Future[Any]]]) -> None:
        connection = await self._pool.get_connection()
        try:
            await connection.send_packed_command([b"".join(hiredis.pack_command(command) for command, _ in batch)])
            for _, reply in batch:
                try:
                    answer = await connection.read_response()
                except ReadOnlyError:
                    raise
                except ResponseError as error:
                    if not reply.done():
                        reply.set_exception(error)
                else:
                    if not reply.done():
                        reply.set_result(answer)
        except BaseException:
            await connection.disconnect(nowait=True)  # it may still owe replies
            raise
        finally:
            await self._pool.release(connection)
