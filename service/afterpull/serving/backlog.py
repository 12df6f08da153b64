"""The requests that a worker has taken and not yet answered, and how much time they leave for refits."""

import time
from collections.abc import Awaitable

from ..schema.problems import Problem

_BUSY_REQUESTS, _BUSY_SECONDS = 8, 1.0
_PAUSE_PER_REFIT = 30  # so a busy worker gives refits that can wait a thirtieth of its time


class Backlog:
    """`limit` counts pulls and feedback items.

    An experiment may fill only half of the room that the others leave, so a flood of one shuts no other out.
    """

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._requests = 0
        self._waiting: dict[str, int] = {}
        self._busy_until = self._next_refit = 0.0
        self._is_refitting = False

    @property
    def is_busy(self) -> bool:
        """Whether many requests have lately been waiting at once."""
        return time.monotonic() < self._busy_until

    @property
    def has_time_to_refit(self) -> bool:
        return not self._is_refitting and time.monotonic() >= self._next_refit

    async def refit_in_turn(self, refit: Awaitable[float]) -> None:
        """For one that could have waited. It returns the seconds of processor time that it took."""
        self._is_refitting = True
        try:
            seconds = await refit
        finally:
            self._is_refitting = False
        self._next_refit = time.monotonic() + _PAUSE_PER_REFIT * seconds

    def __contains__(self, home: str) -> bool:
        return home in self._waiting

    def admit(self, home: str, size: int) -> None:
        if (waiting := self._waiting.get(home, 0) + size) > self._room:
            raise Problem("overloaded", "This worker's queue is full. Try again shortly, or add workers.")
        self._room, self._requests, self._waiting[home] = self._room - size, self._requests + 1, waiting
        if self._requests >= _BUSY_REQUESTS:
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def release(self, home: str, size: int) -> None:
        self._room, self._requests = self._room + size, self._requests - 1
        if left := self._waiting.pop(home) - size:
            self._waiting[home] = left
