"""Opening the store, and watching that it stays one that this worker can serve."""

import asyncio
import logging
from contextlib import suppress

from ..commit.clock import Clock
from ..schema.problems import OutdatedError, unavailable
from ..store.interface import FORMAT_VERSION, Store, StoreUnavailableError, UnusableStoreError

log = logging.getLogger("afterpull")


class StoreState:
    """On a cluster, the node with the format's version may be away while the others serve.

    That is safe, since each experiment also says which format it needs. `patience` is how many seconds to wait for it.
    """

    def __init__(self, store: Store, clock: Clock, patience: float) -> None:
        self.is_open = False
        self._store, self._clock, self._patience = store, clock, patience
        self._format = FORMAT_VERSION
        self._is_marked = False
        self._why_closed = "it has not been reached since the service started"

    async def open(self) -> None:
        if not self.is_open:
            try:
                risks = await self._store.open()
            except UnusableStoreError as error:
                self._why_closed = str(error)
                raise
            for risk in risks:
                log.warning("Data loss has been accepted. %s", risk)
            await asyncio.gather(self.check_format(), self._clock.synchronise(self._store))
            self.is_open = True

    async def check_format(self) -> bool:
        """Returns whether the store has lost its data."""
        has_lost_data = False
        with suppress(StoreUnavailableError, TimeoutError):
            async with asyncio.timeout(self._patience):
                marked = await self._store.format()
                self._format = marked or FORMAT_VERSION
                if has_lost_data := marked is None and self._is_marked:
                    log.error("The store has lost its data, as a Redis does that restarts without persistence.")
                self._is_marked = marked is not None
                if (marked or 0) < FORMAT_VERSION:
                    await self._store.raise_format()
                    self._is_marked = True
        return has_lost_data

    def require_usable(self) -> None:
        if not self.is_open:
            raise unavailable(self._why_closed)
        if self._format > FORMAT_VERSION:
            raise OutdatedError(f"The store has been upgraded to format {self._format}")
