"""Noticing a unit that makes far more selects than any user would, such as the text "undefined" or a bot."""

import heapq

from ..commit.lane import Lane
from ..store.interface import Change
from ..store.keys import BUSY_UNIT, NOTES
from ..store.units import BusyUnit, unit_hash

_COUNTERS = 256
_SELECTS_PER_ROUND = 10_000  # then the counts begin again, so that a new fault shows soon
_FEWEST_SELECTS = 30
_RANK_COMPARED, _FACTOR = 5, 10  # under Zipf's law the busiest makes five times as many as the fifth
_NOTING_INTERVAL_MS = 60_000


class BusyUnits:
    """Counts one worker's selects by Misra and Gries's method, which finds the frequent items in bounded memory."""

    def __init__(self, home: Lane) -> None:
        self._home = home
        self._counts: dict[str, int] = {}
        self._selects = 0
        self._error = 0  # how far any count may be too low
        self._busiest: tuple[str, float] | None = None  # and its share
        self._noted_ms = 0

    @property
    def has_news(self) -> bool:
        return self._busiest is not None

    def count(self, unit: str) -> None:
        if self._selects >= _SELECTS_PER_ROUND:
            self._counts, self._selects, self._error = {}, 0, 0
        self._selects += 1
        count = self._counts[unit] = self._counts.get(unit, 0) + 1
        if len(self._counts) > _COUNTERS:
            self._counts = {it: count - 1 for it, count in self._counts.items() if count > 1}
            self._error += 1
        elif count >= _FEWEST_SELECTS and not count % _FACTOR:
            compared = sum(heapq.nlargest(_RANK_COMPARED, self._counts.values())[_RANK_COMPARED - 1 :])
            if count >= _FACTOR * (compared + self._error):
                self._busiest = unit, (count + self._error) / self._selects

    async def note(self) -> None:
        """Store what has been noticed, for the stats of every worker."""
        now_ms = self._home.transaction.clock.now_ms()
        if self._busiest and now_ms - self._noted_ms >= _NOTING_INTERVAL_MS:
            (unit, share), self._busiest, self._noted_ms = self._busiest, None, now_ms
            await self._home.run(lambda: self._store(unit, share, now_ms))

    async def _store(self, unit: str, share: float, now_ms: int) -> None:
        transaction, change = self._home.transaction, Change(even_if_full=True)
        if transaction.experiment and not transaction.head.is_paused(now_ms):
            change.put[NOTES][BUSY_UNIT] = BusyUnit(
                now_ms, unit_hash(transaction.experiment, unit).hex(), share
            ).encode()
            await transaction.commit(change)
