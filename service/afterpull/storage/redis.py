"""The production store. A bucket is a hash, and all the keys of a space share one cluster slot.

No key has a TTL, so a `volatile-*` eviction policy finds nothing of ours to evict.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

import orjson
from redis.asyncio.cluster import RedisCluster
from redis.exceptions import (
    AuthenticationError,
    NoScriptError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from .pipeline import Pipeline
from .store import (
    FORMAT_VERSION,
    HEAD,
    READABLE_FORMATS,
    Cells,
    Change,
    Committed,
    Store,
    StoreUnavailableError,
    UnusableStoreError,
    Wanted,
    unknown_format,
)

FORMAT_KEY = "afterpull:format"
SPACES_KEY = "afterpull:spaces"
_INDEX = "index"


def _keys(space: str, buckets: Iterable[str]) -> list[str]:
    prefix = f"afterpull:{{{space}}}:"
    return [prefix + bucket for bucket in buckets]


def _pairs(flat: list[bytes]) -> Cells:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


class _Script:
    def __init__(self, *names: str) -> None:
        self.source = b"".join((files(__package__) / f"{name}.lua").read_bytes() for name in names)
        self.digest = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


_READ, _COMMIT, _RAISE = _Script("cells", "read"), _Script("cells", "commit"), _Script("raise")


class RedisStore(Store):
    """A commit is one Lua script. `client` is a redis.asyncio client of any topology."""

    def __init__(self, client: Any) -> None:
        self._redis = client
        self._in_flight: set[asyncio.Future[Any]] = set()
        # On a cluster, a batch would make every experiment wait for the slowest node.
        self._pipeline = None if isinstance(client, RedisCluster) else Pipeline(client.connection_pool)

    async def open(self) -> list[str]:
        try:
            version = await self._call(self._redis.get(FORMAT_KEY))
        except StoreUnavailableError as error:
            if _refused_password(error):
                raise UnusableStoreError("Redis refused the user name or password in the store URL.") from None
            raise
        if version is not None and version not in (b"%d" % known for known in READABLE_FORMATS):
            raise unknown_format(version.decode(errors="replace"))
        warnings: list[str] = await self._call(self._warnings())
        return warnings

    async def format(self) -> int | None:
        version = await self._call(self._redis.get(FORMAT_KEY))
        return None if version is None else int(version)

    async def raise_format(self) -> None:
        await self._run(_RAISE, [FORMAT_KEY], FORMAT_VERSION)

    async def close(self) -> None:
        for call in list(self._in_flight):
            call.cancel()
        if self._pipeline:
            self._pipeline.close()
        await self._redis.aclose()

    async def probe(self) -> None:
        if isinstance(self._redis, RedisCluster):
            await _first_to_answer(
                [self._call(self._redis.ping(target_nodes=it)) for it in self._redis.get_primaries()]
            )
            return
        await self._call(self._redis.srem(SPACES_KEY, ""))  # a write that changes nothing, which a replica refuses

    async def time(self) -> float:
        seconds, microseconds = await self._call(self._redis.time())
        return float(seconds + microseconds / 1e6)

    async def read(self, space: str, wanted: Wanted) -> dict[str, Cells]:
        asked = {bucket: list(fields or ()) for bucket, fields in wanted.items() if fields is None or fields}
        replies = await self._run(_READ, _keys(space, asked), orjson.dumps(list(asked.values())))
        found: dict[str, Cells] = {bucket: {} for bucket in wanted}
        for (bucket, fields), reply in zip(asked.items(), replies, strict=True):
            if any(reply):
                found[bucket] = {f: v for f, v in zip(fields, reply, strict=True) if v} if fields else _pairs(reply)
        return found

    async def commit(self, space: str, change: Change, seen: int = 0, fetch: str | None = None) -> Committed | None:
        expect, put = change.expect, change.put
        steps = {
            "seen": seen,
            "fetch": fetch or "",
            "expect": _with_sizes(expect),
            "drop": change.drop,
            "remove": [step for step in change.remove.items() if step[1]],
            "put": _with_sizes(put),
            "add": [
                (bucket, list(amounts), list(amounts.values())) for bucket, amounts in change.add.items() if amounts
            ],
        }
        # Two arguments, not thousands: redis-py spends longer on an argument than the service does on a pull.
        values = b"".join([value for cells in (*expect.values(), *put.values()) for value in cells.values()])
        named = dict.fromkeys((_INDEX, HEAD, fetch or HEAD, *expect, *change.drop, *change.remove, *put, *change.add))
        reply = await self._run(_COMMIT, _keys(space, named), orjson.dumps(steps), values)
        return Committed(reply[0], _pairs(reply[1]) if len(reply) > 1 else None) if reply else None

    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        [index] = _keys(space, [_INDEX])
        names = await self._call(self._redis.zrangebylex(index, f"[{start}", f"({stop}", 0, limit))
        return [name.decode() for name in names]

    async def spaces(self) -> list[str]:
        return [space.decode() for space in await self._call(self._redis.smembers(SPACES_KEY))]

    async def enlist(self, space: str, listed: bool) -> None:
        await self._call((self._redis.sadd if listed else self._redis.srem)(SPACES_KEY, space))

    async def _warnings(self) -> list[str]:
        # INFO, not CONFIG, which managed services block.
        try:
            info = await self._redis.info()
        except ResponseError:
            return []
        warnings = []
        if info.get("maxmemory_policy", "").startswith("allkeys"):
            warnings.append(
                f"Redis may evict afterpull's data (maxmemory-policy {info['maxmemory_policy']}). Set noeviction."
            )
        if info.get("aof_enabled") == 0:
            warnings.append("Redis does not persist each write, so a restart loses rewards. Set appendonly yes.")
        return warnings

    async def _call(self, command: Awaitable[Any]) -> Any:
        """redis-py looks for another server only after an error of its own, so no deadline may cancel its call."""
        call = asyncio.ensure_future(self._translated(command))
        self._in_flight.add(call)
        call.add_done_callback(self._forget)
        return await asyncio.shield(call)

    def _forget(self, call: asyncio.Future[Any]) -> None:
        self._in_flight.discard(call)
        if not call.cancelled():
            call.exception()  # its caller may have left

    async def _translated(self, command: Awaitable[Any]) -> Any:
        try:
            return await command
        except (RedisError, RedisClusterException, OSError) as error:
            # After a failover behind one address, only new connections reach the new master.
            if isinstance(error, ReadOnlyError) and self._pipeline:
                await self._redis.connection_pool.disconnect(inuse_connections=False)
            raise StoreUnavailableError(f"Redis: {type(error).__name__}", _cause(error)) from error

    async def _run(self, script: _Script, keys: list[str], *arguments: Any) -> Any:
        """redis-py's own scripts reload on every node of a cluster, and so fail while any one of them is away."""
        if self._pipeline is None:
            return await self._call(_evaluate(self._redis.execute_command, script, keys, arguments))
        return await self._translated(_evaluate(self._pipeline.call, script, keys, arguments))


async def _evaluate(
    send: Callable[..., Awaitable[Any]], script: _Script, keys: list[str], arguments: Sequence[Any]
) -> Any:
    try:
        return await send("EVALSHA", script.digest, len(keys), *keys, *arguments)
    except NoScriptError:
        return await send("EVAL", script.source, len(keys), *keys, *arguments)


def _with_sizes(buckets: Mapping[str, Cells]) -> list[tuple[str, list[str], list[int]]]:
    return [(bucket, list(cells), list(map(len, cells.values()))) for bucket, cells in buckets.items() if cells]


def _cause(error: BaseException) -> str:
    """For the log. An error of the network or of TLS never holds a password; one from Redis could echo a command."""
    if isinstance(error, OSError):
        return str(error)
    inner = error.__cause__ or error.__context__
    return _cause(inner) if inner else ""


async def _first_to_answer(calls: Sequence[Awaitable[Any]]) -> None:
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        for task in asyncio.as_completed(tasks):
            with suppress(StoreUnavailableError):
                await task
                return
        raise StoreUnavailableError("Redis: no node of the cluster answers")
    finally:
        for unfinished in tasks:
            unfinished.cancel()


def _refused_password(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, AuthenticationError) or _refused_password(error.__cause__))
