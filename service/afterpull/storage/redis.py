"""The production store. A bucket is a hash, and all the keys of a space share one cluster slot.

No key has a TTL, so a `volatile-*` eviction policy finds nothing of ours to evict.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Sequence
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
_FIELDS_PER_CALL = 2_000  # Lua's unpack fails at 8,000 values


def _key(space: str, bucket: str) -> str:
    return f"afterpull:{{{space}}}:{bucket}"


def _pairs(flat: list[bytes]) -> Cells:
    return dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))


class _Script:
    """redis-py's own reloads a lost script on every shard, and so fails while any one of them is away."""

    def __init__(self, client: Any, name: str) -> None:
        self._redis = client
        self._source = (files(__package__) / name).read_bytes()
        self._digest = hashlib.sha1(self._source, usedforsecurity=False).hexdigest()

    async def __call__(self, keys: list[str], arguments: Sequence[Any]) -> Any:
        try:
            return await self._redis.evalsha(self._digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self._redis.eval(self._source, len(keys), *keys, *arguments)


class RedisStore(Store):
    """A commit is one Lua script. `client` is a redis.asyncio client of any topology."""

    def __init__(self, client: Any) -> None:
        self._redis = client
        self._in_flight: set[asyncio.Future[Any]] = set()
        self._read, self._commit, self._raise = (_Script(client, f"{it}.lua") for it in ("read", "commit", "raise"))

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
        await self._call(self._raise([FORMAT_KEY], [FORMAT_VERSION]))

    async def close(self) -> None:
        for call in list(self._in_flight):
            call.cancel()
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
        steps = [
            (bucket, part)
            for bucket, fields in wanted.items()
            for part in ([[]] if fields is None else _parts(list(fields)))
        ]
        arguments = [orjson.dumps([part for _, part in steps])]
        replies = await self._call(self._read([_key(space, bucket) for bucket, _ in steps], arguments))
        found: dict[str, Cells] = {bucket: {} for bucket in wanted}
        for (bucket, part), reply in zip(steps, replies, strict=True):
            found[bucket] |= {f: v for f, v in zip(part, reply, strict=True) if v} if part else _pairs(reply)
        return found

    async def commit(self, space: str, change: Change, seen: int = 0, fetch: str | None = None) -> Committed | None:
        numbers = {_INDEX: 1, HEAD: 2}
        fetched = numbers.setdefault(fetch, 3) if fetch else 0
        steps: list[tuple[str, int, str, list[str], list[float]]] = []
        values: list[bytes] = []

        def step(verb: str, bucket: str, fields: list[str], figures: list[float]) -> None:
            number = numbers.setdefault(bucket, len(numbers) + 1)
            for at in range(0, len(fields) or verb == "drop", _FIELDS_PER_CALL):
                steps.append(
                    (verb, number, bucket, fields[at : at + _FIELDS_PER_CALL], figures[at : at + _FIELDS_PER_CALL])
                )

        def step_with_values(verb: str, bucket: str, cells: Cells) -> None:
            step(verb, bucket, list(cells), list(map(len, cells.values())))
            values.extend(cells.values())

        for bucket, cells in change.expect.items():
            step_with_values("expect", bucket, cells)
        for bucket in change.drop:
            step("drop", bucket, [], [])
        for bucket, fields in change.remove.items():
            step("remove", bucket, fields, [])
        for bucket, cells in change.put.items():
            step_with_values("put", bucket, cells)
        for bucket, amounts in change.add.items():
            step("add", bucket, list(amounts), list(amounts.values()))
        # Four arguments, not thousands: redis-py spends longer on an argument than the service does on a pull.
        arguments = [seen, fetched, orjson.dumps(steps), b"".join(values)]
        reply = await self._call(self._commit([_key(space, bucket) for bucket in numbers], arguments))
        return Committed(reply[0], _pairs(reply[1]) if len(reply) > 1 else None) if reply else None

    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        names = await self._call(self._redis.zrangebylex(_key(space, _INDEX), f"[{start}", f"({stop}", 0, limit))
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
            if isinstance(error, ReadOnlyError) and (pool := getattr(self._redis, "connection_pool", None)):
                await pool.disconnect(inuse_connections=False)
            raise StoreUnavailableError(f"Redis: {type(error).__name__}", _cause(error)) from error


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


def _parts(values: list[str]) -> list[list[str]]:
    return [values[at : at + _FIELDS_PER_CALL] for at in range(0, len(values), _FIELDS_PER_CALL)]


def _refused_password(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, AuthenticationError) or _refused_password(error.__cause__))
