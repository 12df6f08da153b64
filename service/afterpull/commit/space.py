"""One shard's part of the store, with calls that are tried again while the store is away."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..store.interface import Cells, Change, Committed, Store, StoreUnavailableError, Wanted
from ..store.keys import Address, shard_space
from ..store.units import decode_place

Result = TypeVar("Result")

_RETRY_PAUSES = (0.0, 0.02, 0.2)


class Space:
    """A commit may be sent more than once, so it must expect something that it changes."""

    def __init__(
        self,
        store: Store,
        home: str,
        on_store_error: Callable[[StoreUnavailableError], None] = lambda error: None,
        shard: int = 0,
    ) -> None:
        self.store = store
        self.home = home
        self.shard = shard
        self.name = shard_space(home, shard)
        self._on_store_error = on_store_error

    def of_shard(self, shard: int) -> "Space":
        return Space(self.store, self.home, self._on_store_error, shard)

    def address(self, page: str, secret: str) -> Address:
        return Address(self.home, self.shard, page, secret)

    def address_of(self, place: bytes) -> Address:
        return decode_place(self.home, self.shard, place)

    async def read(self, wanted: Wanted) -> dict[str, Cells]:
        return await self._retried(lambda: self.store.read(self.name, wanted))

    async def commit(self, change: Change, seen: int, fetch: str | None) -> Committed | None:
        return await self._retried(lambda: self.store.commit(self.name, change, seen, fetch))

    async def confirm(self, server: bytes | None) -> bool:
        return await self._retried(lambda: self.store.confirm(self.name, server))

    async def buckets(self, start: str, stop: str, limit: int) -> list[str]:
        return await self._retried(lambda: self.store.buckets(self.name, start, stop, limit))

    async def enlist(self, listed: bool) -> None:
        await self._retried(lambda: self.store.enlist(self.name, listed))

    async def all_spaces(self) -> list[str]:
        return await self._retried(self.store.spaces)

    async def _retried(self, call: Callable[[], Awaitable[Result]]) -> Result:
        for pause in _RETRY_PAUSES:
            try:
                return await call()
            except StoreUnavailableError as error:
                if error.is_lasting:
                    raise
                self._on_store_error(error)
                await asyncio.sleep(pause)
        return await call()
