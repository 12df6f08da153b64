"""A bucket is a hash, and all the keys of a space share one cluster slot.

No key has a TTL, so a `volatile-*` eviction policy finds nothing of ours to evict.
"""

from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import orjson
from redis.exceptions import NoScriptError

from ..interface import (
    FORMAT_VERSION,
    HEAD,
    READABLE_FORMATS,
    SERVER,
    Cells,
    Change,
    Committed,
    Replication,
    Store,
    StoreUnavailableError,
    UnusableStoreError,
    Wanted,
    unknown_format,
)
from .errors import MisconfiguredError
from .master import Master
from .masters import Masters
from .scripts import COMMIT, RAISE, READ, Script
from .servers import Address, answers_of, seconds_in
from .spaces import SpaceList
from .topology import Topology

FORMAT_KEY = "afterpull:format"

_INDEX = "index"


class RedisStore(Store):
    """A commit is one Lua script. `timeout` is the seconds that a call may take.

    With `accept_data_loss`, nothing waits for a replica, and settings that lose data are only warned of.
    """

    def __init__(self, topology: Topology, timeout: float, *, accept_data_loss: bool = False) -> None:
        self._masters = Masters(topology, timeout, accept_data_loss)
        self._spaces = SpaceList(self._masters)
        self._patience = timeout / 4
        self._accept_data_loss = accept_data_loss

    async def open(self) -> list[str]:
        """On a cluster, a node that is away is checked when it is back."""
        with _refusing_misconfigured():
            addresses = await self._masters.addresses()
        masters = await answers_of(map(self._checked, addresses), self._patience)
        if any(master.address == self._masters.topology.address_of(FORMAT_KEY) for master in masters):
            with suppress(StoreUnavailableError):
                if (version := await self.format()) is not None and version not in READABLE_FORMATS:
                    raise unknown_format(version)
        risks = {risk for master in masters for risk in master.info.risks}
        if self._accept_data_loss and any(master.info.is_replicated for master in masters):
            risks.add("No write waits for a replica, so a failover loses the latest ones.")
        return sorted(risks)

    async def format(self) -> int | None:
        version = await self._masters.call(await self._masters.of(FORMAT_KEY), ("GET", FORMAT_KEY))
        if version is not None and not version.isdigit():
            raise unknown_format(version.decode(errors="replace"))
        return None if version is None else int(version)

    async def raise_format(self) -> None:
        await self._run(await self._masters.of(FORMAT_KEY), RAISE, [FORMAT_KEY], FORMAT_VERSION, is_write=True)

    async def close(self) -> None:
        await self._masters.close()

    async def probe(self) -> None:
        async def probe_at(address: Address) -> None:
            await self._write_nothing(await self._masters.at(address))

        await answers_of(map(probe_at, await self._masters.addresses()), patience=0)

    def replication(self) -> list[Replication]:
        return [] if self._accept_data_loss else [master.replication for master in self._masters.connected]

    async def time(self) -> float:
        """Of the same master for as long as that answers, since the clocks of a cluster may differ."""
        masters = self._masters
        [master, *_] = masters.connected or await answers_of(map(masters.at, await masters.addresses()), patience=0)
        return seconds_in(await masters.call(master, ("TIME",)))

    async def read(self, space: str, wanted: Wanted) -> dict[str, Cells]:
        master = await self._master_of(space)
        asked = {bucket: list(fields or ()) for bucket, fields in wanted.items() if fields is None or fields}
        replies = await self._run(master, READ, _keys(space, asked), orjson.dumps(list(asked.values())))
        found: dict[str, Cells] = {bucket: {} for bucket in wanted}
        for (bucket, fields), reply in zip(asked.items(), replies, strict=True):
            if any(reply):
                found[bucket] = {f: v for f, v in zip(fields, reply, strict=True) if v} if fields else _pairs(reply)
        if SERVER in asked.get(HEAD, ()) and master.info.process:
            found[HEAD][SERVER] = master.info.process
        return found

    async def commit(self, space: str, change: Change, seen: int = 0, fetch: str | None = None) -> Committed | None:
        master, expect, put = await self._master_of(space), change.expect, change.put
        if change.server not in (None, master.info.process):
            return None
        values = list(chain.from_iterable(map(dict.values, chain(expect.values(), put.values()))))
        steps = {
            "even_if_full": change.even_if_full,
            "only_if_seen": change.only_if_seen,
            "seen": seen,
            "fetch": fetch or "",
            "expect": _fields(expect),
            "drop": change.drop,
            "remove": change.remove,
            "put": _fields(put),
            "add": change.add,
            "sizes": list(map(len, values)),
        }
        named = {HEAD, fetch or HEAD, *expect, *change.drop, *change.remove, *put, *change.add}
        # Two arguments, not thousands: redis-py spends longer on an argument than the service does on a pull.
        arguments = orjson.dumps(steps), b"".join(values)
        reply = await self._run(master, COMMIT, _keys(space, (_INDEX, *named)), *arguments, is_write=True)
        return Committed(reply[0], _pairs(reply[1]) if len(reply) > 1 else None) if reply else None

    async def confirm(self, space: str, server: bytes | None) -> bool:
        master = await self._master_of(space)
        if server not in (None, master.info.process):
            return False
        if master.replication is not Replication.UNREPLICATED:
            await self._write_nothing(master)
        return True

    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        command = ("ZRANGEBYLEX", *_keys(space, [_INDEX]), f"[{start}", f"({stop}", "LIMIT", 0, limit)
        return [name.decode() for name in await self._masters.call(await self._master_of(space), command)]

    async def spaces(self) -> list[str]:
        return await self._spaces.read()

    async def enlist(self, space: str, listed: bool) -> None:
        await self._spaces.write(space, listed)

    async def _checked(self, address: Address) -> Master:
        with _refusing_misconfigured():
            (master := await self._masters.at(address)).require_safe_settings()
        return master

    def _master_of(self, space: str) -> Awaitable[Master]:
        return self._masters.of(_prefix(space))

    async def _write_nothing(self, master: Master) -> None:
        await self._masters.call(master, ("UNLINK", master.spare_key), is_write=True)

    async def _run(self, master: Master, script: Script, keys: list[str], *values: Any, is_write: bool = False) -> Any:
        arguments = (len(keys), *keys, *values)
        try:
            return await self._masters.call(master, ("EVALSHA", script.digest, *arguments), is_write=is_write)
        except StoreUnavailableError as error:
            if not isinstance(error.__cause__, NoScriptError):
                raise
        return await self._masters.call(master, ("EVAL", script.source, *arguments), is_write=is_write)


@contextmanager
def _refusing_misconfigured() -> Iterator[None]:
    """With an error that no other master's success can hide."""
    try:
        yield
    except MisconfiguredError as error:
        raise UnusableStoreError(str(error)) from error


def _keys(space: str, buckets: Iterable[str]) -> list[str]:
    return list(map(_prefix(space).__add__, buckets))


def _prefix(space: str) -> str:
    return f"afterpull:{{{space}}}:"


def _pairs(flat: list[bytes]) -> Cells:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


def _fields(buckets: Mapping[str, Cells]) -> tuple[list[str], list[list[str]]]:
    return list(buckets), list(map(list, buckets.values()))
