"""One experiment's part of the store, with calls that are tried again while the store is away."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..storage.store import Cells, Change, Committed, Store, StoreUnavailableError, Wanted

Result = TypeVar("Result")

_RETRY_PAUSES = (0.0, 0.02, 0.2)


class Space:
    """A commit may be sent more than once, so it must expect something that it changes."""

    def __init__(self, store: Store, name: str, on_store_error: Callable[[], None] = lambda: None) -> None:
        self.store = store
        self.name = name
        self._on_store_error = on_store_error

    async def read(self, wanted: Wanted) -> dict[str, Cells]:
        return await self._retried(lambda: self.store.read(self.name, wanted))

    async def commit(self, change: Change, seen: int, fetch: str | None) -> Committed | None:
        return await self._retried(lambda: self.store.commit(self.name, change, seen, fetch))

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
            except StoreUnavailableError:
                self._on_store_error()
                await asyncio.sleep(pause)
        return await call()
