"""The requests that a worker has taken and not yet answered."""

from ..schema.problems import Problem

_BUSY_REQUESTS = 32


class Backlog:
    """`limit` counts pulls and feedback items.

    An experiment may fill only half of the room that the others leave, so a flood of one shuts no other out.
    """

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._requests = 0
        self._waiting: dict[str, int] = {}

    @property
    def is_busy(self) -> bool:
        return self._requests >= _BUSY_REQUESTS

    def __contains__(self, home: str) -> bool:
        return home in self._waiting

    def admit(self, home: str, size: int) -> None:
        if (waiting := self._waiting.get(home, 0) + size) > self._room:
            raise Problem("overloaded", "This worker's queue is full. Try again shortly, or add workers.")
        self._room, self._requests, self._waiting[home] = self._room - size, self._requests + 1, waiting

    def release(self, home: str, size: int) -> None:
        self._room, self._requests = self._room + size, self._requests - 1
        if left := self._waiting.pop(home) - size:
            self._waiting[home] = left
