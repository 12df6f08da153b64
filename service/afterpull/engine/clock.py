"""Time, in whole milliseconds since 1970."""

import time
from datetime import UTC, datetime, timedelta
from typing import Protocol

from ..storage.store import Store

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Clock(Protocol):
    def now_ms(self) -> int: ...

    async def synchronise(self, store: Store) -> None: ...


class StoreClock:
    """Follows the store's clock, so that all workers agree on the time whatever their own clocks say."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now_ms(self) -> int:
        return int((time.monotonic() + self._offset) * 1000)

    async def synchronise(self, store: Store) -> None:
        asked = time.monotonic()
        reading = await store.time()
        # The reading was taken at some point of the round trip. Move no further than that proves needed.
        self._offset = min(max(self._offset, reading - time.monotonic()), reading - asked)


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_text(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
