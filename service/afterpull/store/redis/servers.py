"""Connections to Redis servers, whatever their part in the topology."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from ..interface import StoreUnavailableError
from .errors import FAILURES, MisconfiguredError, translated

Result = TypeVar("Result")
Command: TypeAlias = tuple[Any, ...]


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Servers:
    """Servers that share a login. Each has a pool, since setting up TLS for a connection is slow."""

    def __init__(self, pool_for: Callable[[Address], ConnectionPool]) -> None:
        self._pool_for = pool_for
        self._pools: dict[Address, ConnectionPool] = {}

    @asynccontextmanager
    async def connection(self, address: Address) -> AsyncIterator[AbstractConnection]:
        """A new one, so it leads to the server that has the address now."""
        if address not in self._pools:
            self._pools[address] = self._pool_for(address)
        pool = self._pools[address]
        try:
            connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        except ResponseError as error:
            if "DB index" in str(error) or "SELECT" in str(error):
                raise MisconfiguredError(
                    "Redis has no database of the number in the store URL. Leave it out, or use 0.", str(error)
                ) from error
            raise
        try:
            yield connection
        finally:
            await connection.disconnect(nowait=True)
            await pool.release(connection)

    async def ask(self, address: Address, *commands: Command) -> list[Any]:
        try:
            async with self.connection(address) as connection:
                return await exchange(connection, *commands)
        except FAILURES as error:
            raise translated(error) from error


async def send(connection: AbstractConnection, commands: Iterable[Command]) -> None:
    await connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))], check_health=False)


async def exchange(connection: AbstractConnection, *commands: Command) -> list[Any]:
    await send(connection, commands)
    replies = [await reply_from(connection) for _ in commands]
    for reply in replies:
        if isinstance(reply, ResponseError):
            raise reply
    return replies


async def reply_from(connection: AbstractConnection) -> Any:
    """Redis's own refusal is returned and not raised, since further replies may follow it."""
    try:
        return await connection.read_response()
    except ResponseError as error:
        return error


async def answers_of(calls: Iterable[Awaitable[Result]], patience: float) -> list[Result]:
    """The first result, and those that follow it within `patience` seconds. Raises only if every call fails."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        pending = set(tasks)
        while pending and not any(task.done() and not task.exception() for task in tasks):
            _, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        if pending and patience:
            await asyncio.wait(pending, timeout=patience)
        errors = [error for task in tasks if task.done() and (error := task.exception())]
        for error in errors:
            if len(errors) == len(tasks) or not isinstance(error, StoreUnavailableError):
                raise error
        return [task.result() for task in tasks if task.done() and not task.exception()]
    finally:
        for task in tasks:
            task.cancel()


def seconds_in(time: list[bytes]) -> float:
    """Of a reply to TIME."""
    seconds, microseconds = time
    return int(seconds) + int(microseconds) / 1e6
