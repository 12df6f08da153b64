"""Time, in whole milliseconds since 1970."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Protocol

from ..store.heartbeat import Heartbeat, read_heartbeat, write_heartbeat
from ..store.interface import Store, StoreUnavailableError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LARGEST_STEP_SECONDS = 5.0
_SLEW_RATE = 0.01
_LONG_GAP_SECONDS = 3_600.0
_PROBATION_PER_GAP = 1 / 24
_LONGEST_PROBATION_SECONDS = 86_400.0
_HEARTBEAT_SECONDS = 10.0
_PATIENCE_SECONDS = 0.5
log = logging.getLogger("afterpull")


class Clock(Protocol):
    def now_ms(self) -> int: ...

    def may_expire(self, since_ms: int, lifetime_ms: float) -> bool:
        """Whether the time is certain enough to close or drop what lasts this long, which cannot be undone.

        `since_ms` is when its experiment began.
        """

    def may_have_jumped(self, since_ms: int) -> bool:
        """Whether what dates from `since_ms` may seem old only because the clock is wrong."""

    async def synchronise(self, store: Store) -> None: ...

    async def record(self, store: Store) -> None:
        """Leave the time in the store, for workers that start later."""


class StoreClock:
    """Follows the store's clock, so that all workers agree on the time whatever their own clocks say.

    A clock that is a month ahead would expire every pull. So a running worker follows no jump that its monotonic
    clock contradicts, and only drifts towards such a time. A new worker weighs the store's clock against its own and
    the workers' last heartbeat. A long gap since that heartbeat may be downtime or a jump of both clocks, so a
    *probation* follows it, in which nothing expires and a correction of the clocks is followed.
    """

    def __init__(self) -> None:
        self._offset = time.time() - _elapsed()
        self._steady_since, self._probation = self._now(), _LONG_GAP_SECONDS
        self._follows_gap = False
        self._synchronised_at: float | None = None
        self._recorded_at = -math.inf
        self._heartbeat: Heartbeat | None = None  # the latest that this worker knows the store to have had
        self._has_jumped = False

    def now_ms(self) -> int:
        return int((_elapsed() + self._offset) * 1000)

    def may_expire(self, since_ms: int, lifetime_ms: float) -> bool:
        is_steady = self._now() - self._steady_since >= min(lifetime_ms / 1000, self._probation)
        return is_steady and not self.may_have_jumped(since_ms)

    def may_have_jumped(self, since_ms: int) -> bool:
        return self._follows_gap and since_ms < self._steady_since * 1000 and self._is_on_probation

    async def synchronise(self, store: Store) -> None:
        asked = _elapsed()
        reading = await store.time()
        # The reading was taken at some point of the round trip. Move no further than that proves needed.
        step = min(max(self._offset, reading - _elapsed()), reading - asked) - self._offset
        if self._synchronised_at is None:
            await self._start(store, step)
        elif step < -_LONG_GAP_SECONDS and self._is_on_probation and abs(reading - time.time()) < _LONG_GAP_SECONDS:
            self._go_back(step, "The clocks have been set back")
        else:
            self._follow(step, _SLEW_RATE * (asked - self._synchronised_at))
        self._synchronised_at = asked

    async def record(self, store: Store) -> None:
        if _elapsed() - self._recorded_at < _HEARTBEAT_SECONDS:
            return
        self._recorded_at = _elapsed()
        if self._is_on_probation and (found := await read_heartbeat(store)):
            is_from_another = self._heartbeat not in (None, found)
            if is_from_another and found.time < self._now() - _LONG_GAP_SECONDS:
                self._go_back(found.time - self._now(), "Workers that were already running have an earlier time")
            self._heartbeat = found
        own = Heartbeat(self._now(), self._steady_since, self._probation, self._follows_gap)
        await write_heartbeat(store, own)
        self._heartbeat = own

    @property
    def _is_on_probation(self) -> bool:
        return self._now() - self._steady_since < self._probation

    def _now(self) -> float:
        return _elapsed() + self._offset

    async def _start(self, store: Store, step: float) -> None:
        """`step` leads from this worker's own clock to the store's."""
        heartbeat, has_data = None, True
        with suppress(StoreUnavailableError, TimeoutError):  # on a cluster, their nodes may be away
            async with asyncio.timeout(_PATIENCE_SECONDS):
                heartbeat = await read_heartbeat(store)
                has_data = bool(heartbeat or await store.spaces())
        own = self._now()
        likeliest = median([step, 0, heartbeat.time - own if heartbeat else -math.inf]) if has_data else step
        if abs(step - likeliest) > _LONG_GAP_SECONDS:
            self._note_jump(step - likeliest)
            step = likeliest
        self._offset, self._heartbeat, now = self._offset + step, heartbeat, own + step
        self._steady_since = now
        if heartbeat is None or now < heartbeat.time - _LONG_GAP_SECONDS:
            if has_data:
                log.info("The store has no heartbeat to check the clock by. No pull expires in the next hour.")
            return
        if (gap := now - heartbeat.time) <= _LONG_GAP_SECONDS:
            _, self._steady_since, self._probation, self._follows_gap = heartbeat
            return
        self._follows_gap = True
        left = heartbeat.steady_since + heartbeat.probation - heartbeat.time
        self._probation = max(min(gap * _PROBATION_PER_GAP, _LONGEST_PROBATION_SECONDS), left)
        log.warning(
            "No worker has run since %s, or the clock is wrong. No pull expires in the next %.0f minutes.",
            to_text(round(heartbeat.time * 1000)),
            self._probation / 60,
        )

    def _follow(self, step: float, slew: float) -> None:
        if abs(step) > _LARGEST_STEP_SECONDS + slew:
            self._note_jump(step)
            self._offset += math.copysign(slew, step)
        else:
            self._offset, self._has_jumped = self._offset + step, False

    def _note_jump(self, step: float) -> None:
        if not self._has_jumped:
            log.warning(
                "The store's clock jumped by %+.0f seconds, and is not followed. If it is right, set this machine's "
                "clock to agree, stop all workers and start them again.",
                step,
            )
        self._has_jumped = True

    def _go_back(self, step: float, cause: str) -> None:
        log.warning("%s, so this worker goes back by %.0f seconds.", cause, -step)
        self._offset += step
        self._follows_gap = False
        self._steady_since, self._probation = self._now(), min(self._probation, _LONG_GAP_SECONDS)


def _elapsed() -> float:
    """A monotonic clock that, where there is one, goes on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_text(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
