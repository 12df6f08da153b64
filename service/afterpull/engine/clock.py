"""Time, in whole milliseconds since 1970."""

import logging
import math
import time
from datetime import UTC, datetime, timedelta
from typing import Protocol

from ..storage.store import Store

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LARGEST_STEP_SECONDS = 5.0
_SLEW_RATE = 0.01
log = logging.getLogger("afterpull")


class Clock(Protocol):
    def now_ms(self) -> int: ...

    async def synchronise(self, store: Store) -> None: ...


class StoreClock:
    """Follows the store's clock, so that all workers agree on the time whatever their own clocks say.

    It never follows a jump that its own monotonic clock contradicts: one of a month would expire every pull.
    It drifts towards such a time instead, slowly enough that nothing closes much too soon.
    """

    def __init__(self) -> None:
        self._offset = time.time() - _elapsed()
        self._synchronised_at: float | None = None
        self._has_jumped = False

    def now_ms(self) -> int:
        return int((_elapsed() + self._offset) * 1000)

    async def synchronise(self, store: Store) -> None:
        asked = _elapsed()
        reading = await store.time()
        # The reading was taken at some point of the round trip. Move no further than that proves needed.
        step = min(max(self._offset, reading - _elapsed()), reading - asked) - self._offset
        if self._synchronised_at is not None:
            slew = _SLEW_RATE * (asked - self._synchronised_at)
            has_jumped = abs(step) > _LARGEST_STEP_SECONDS + slew
            if has_jumped and not self._has_jumped:
                log.warning("The store's clock jumped by %+.0f seconds. If that is right, restart this worker.", step)
            self._has_jumped, step = has_jumped, math.copysign(slew, step) if has_jumped else step
        self._offset, self._synchronised_at = self._offset + step, asked


def _elapsed() -> float:
    """A monotonic clock that, where there is one, goes on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_text(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
