"""One Redis process, for as long as it is a master and its connections hold."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoPermissionError, ResponseError

from ..interface import Replication, StoreUnavailableError
from .errors import FAILURES, MisconfiguredError, is_redirection, translated
from .info import FLAG, Info
from .pipeline import Pipeline
from .replicas import Replicas
from .scripts import wait_for_replicas
from .servers import Address, Command, exchange
from .topology import ReplacedError, Topology

_PIPELINE_CONNECTIONS = 2  # while Redis syncs one batch to disk, the next can be on its way
_LONGEST_WAIT_SECONDS = 5.0
_LONGEST_TRIAL_SECONDS = 1.0
_CALM_INTERVAL_SECONDS = 0.5
_ALERT_INTERVAL_SECONDS = 0.1
_CONFIRM_INTERVAL_SECONDS = 0.4


class Master:
    """It never reconnects, so all of its replies come from one process. Once it has a `failure`, it is replaced.

    Unless data loss is accepted, it watches the server's settings and replicas, and refuses writes while they are
    not safe. `timeout` is the seconds that a call may take.
    """

    info: Info
    replicas: Replicas
    spare_key: str
    _pipeline: Pipeline
    _control: AbstractConnection

    def __init__(self, topology: Topology, address: Address, timeout: float, accept_data_loss: bool) -> None:
        self.address = address
        self.failure: StoreUnavailableError | None = None
        self._topology = topology
        self._patience = min(timeout / 2, _LONGEST_WAIT_SECONDS)
        self._accept_data_loss = accept_data_loss
        self._failed = asyncio.Event()
        self._confirming_at = 0.0
        self._write_error: StoreUnavailableError | None = None  # while there is one, the replicas cannot be counted

    async def run(self, replicas_of: Callable[["Master"], Replicas], on_ready: Callable[["Master"], None]) -> None:
        """Connect, and keep watch until it fails or this is cancelled."""
        async with AsyncExitStack() as stack:
            try:
                *connections, self._control = await self._connect(stack)
                self.spare_key, self.replicas = self._topology.spare_key(self.address), replicas_of(self)
                self._pipeline = Pipeline(connections, self.replicas, self.spare_key, self._patience, self.fail)
                stack.callback(self._pipeline.release)
                if not self._accept_data_loss:
                    await self._check_replicas()
                    stack.push_async_callback(_stop, asyncio.create_task(self._watch()))
                stack.push_async_callback(self._close_pipeline)
                on_ready(self)
                await self._failed.wait()
            except (*FAILURES, StoreUnavailableError) as error:
                self.fail(error)
            finally:
                self.fail(StoreUnavailableError("Redis: the connection was closed"))

    @property
    def replication(self) -> Replication:
        return self.replicas.state(time.monotonic())

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or translated(error)
        self._failed.set()

    async def call(self, command: Command, *, is_write: bool = False) -> Any:
        """A write returns once the replicas have it, and all that came before it. Raises Redis's own refusals."""
        if self.failure:
            raise self.failure.again()
        if is_write and not self._accept_data_loss:
            self.require_safe_settings()
            if self._write_error:
                raise self._write_error.again()
            if refusal := self.replicas.refusal(time.monotonic()):
                raise StoreUnavailableError(f"Redis: {refusal}")
        return await self._pipeline.call(command, is_write)

    def require_safe_settings(self) -> None:
        if not self._accept_data_loss and (risks := self.info.risks):
            raise MisconfiguredError(
                f"{' '.join(risks)} For a trial, pass {FLAG} instead.", f"That is the Redis at {self.address}."
            )

    async def _connect(self, stack: AsyncExitStack) -> list[AbstractConnection]:
        connections, infos = [], []
        for _ in range(_PIPELINE_CONNECTIONS + 1):
            connections.append(await stack.enter_async_context(self._topology.servers.connection(self.address)))
            infos.append(await self._read_info(connections[-1]))
        if len({info.process for info in infos}) > 1:
            raise ReplacedError.at(self.address)
        self.info = infos[-1]
        return connections

    async def _read_info(self, connection: AbstractConnection) -> Info:
        try:
            info = Info.parse(*await exchange(connection, ("INFO",)))
        except ResponseError as error:
            if not isinstance(error, NoPermissionError) and "unknown command" not in str(error):
                raise
            return Info({})
        self._topology.require_mode(info.mode)
        if info.is_replica:
            raise StoreUnavailableError("Redis: the server is a replica", f"The server at {self.address} is read only.")
        return info

    async def _close_pipeline(self) -> None:
        if self.failure:
            await self._pipeline.close(self.failure)

    async def _watch(self) -> None:
        try:
            while not self.failure:
                is_calm = self.replication in (Replication.REPLICATED, Replication.UNREPLICATED)
                await asyncio.sleep(_CALM_INTERVAL_SECONDS if is_calm else _ALERT_INTERVAL_SECONDS)
                self.info = await self._read_info(self._control)
                is_unchanged = self.info.online_replicas == self.replicas.awaited and not self._write_error
                if not (self.replication is Replication.REPLICATED and is_unchanged):
                    await self._check_replicas()
        except Exception as error:
            self.fail(error)

    async def _check_replicas(self) -> None:
        replicas, info, now = self.replicas, self.info, time.monotonic()
        if info.online_replicas < replicas.awaited:
            replicas.lose(now)
        try:
            in_step, is_confirmed = await self._count_in_step(info.online_replicas), False
        except ResponseError as error:
            if is_redirection(error):
                raise
            self._write_error = translated(error)
            return
        if replicas.needs_confirming(in_step, info.is_replicated) and now >= self._confirming_at:
            self._confirming_at, is_confirmed = now + _CONFIRM_INTERVAL_SECONDS, await self._is_confirmed()
        replicas.update(in_step, info.is_replicated, is_confirmed, now)
        self._write_error = None

    async def _count_in_step(self, online: int) -> int:
        """A replica that is frozen, or is still loading its data, is online too."""
        if not online:
            return 0
        trial = wait_for_replicas(self.spare_key, online, min(self._patience, _LONGEST_TRIAL_SECONDS))
        try:
            return int((await exchange(self._control, *trial))[-1])
        except NoPermissionError as error:
            raise MisconfiguredError(
                "The Redis user may not wait for replicas. Give it the rights in docs/production.md.", str(error)
            ) from error

    async def _is_confirmed(self) -> bool:
        try:
            await self._topology.confirm(self.address, self.info, self.replicas.loss_age(time.monotonic()))
        except ReplacedError:
            raise
        except StoreUnavailableError as error:
            self.replicas.explain(error.explained)
            return False
        return True


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
