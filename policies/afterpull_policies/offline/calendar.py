"""A queue of future events that stays cheap when it is polled every round and holds millions."""

import numpy as np

from ..arrays import Bools, Floats

_SPANS = (32, 2048)


class Calendar:
    """Events are the columns of a matrix, whose first row is the step at which they fall due.

    Each level keeps the next few steps' events in order and hands the rest to a coarser one, so that a poll
    is a slice. Only events that fall due within the span in which they were pushed are scanned each time.
    """

    def __init__(self, rows: int, spans: tuple[int, ...] = _SPANS) -> None:
        self._nothing: Floats = np.empty((rows, 0))
        self._ordered: Floats = self._nothing
        self._soon: list[Floats] = []
        self._distant: list[Floats] = []
        self._span = spans[0] if spans else 0
        self._coarser = Calendar(rows, spans[1:]) if spans else None
        self._horizon = -1.0 if spans else np.inf

    def push(self, events: Floats) -> None:
        soon, distant = self._split(events, events[0] <= self._horizon)
        if soon.size:
            self._soon.append(soon)
        if distant.size:
            self._distant.append(distant)

    def pop(self, step: float) -> Floats:
        """Remove and return all that is due by `step`."""
        if self._coarser and step > self._horizon:
            leapt = step > self._horizon + self._span  # polls are so far apart that looking ahead is no use
            self._horizon = step if leapt else step + self._span
            self._coarser.push(self._joined(self._distant))
            coming = self._coarser.pop(self._horizon)
            if not leapt:
                wait = np.ceil(coming[0] - step).clip(0).astype(np.uint16)  # small integers sort in linear time
                coming = coming.take(wait.argsort(kind="stable"), axis=1)
            self._ordered, self._distant = self._joined([self._ordered, coming]), []
        cut = self._ordered[0].searchsorted(step, side="right")
        due, self._ordered = self._ordered[:, :cut], self._ordered[:, cut:]
        if not self._soon:
            return due
        soon = self._joined(self._soon)
        now, waiting = self._split(soon, soon[0] <= step)
        self._soon = [waiting] if waiting.size else []
        return self._joined([due, now])

    def _split(self, events: Floats, chosen: Bools) -> tuple[Floats, Floats]:
        count = np.count_nonzero(chosen)
        if count in (0, len(chosen)):
            return (events, self._nothing) if count else (self._nothing, events)
        return events.compress(chosen, axis=1), events.compress(~chosen, axis=1)

    def _joined(self, parts: list[Floats]) -> Floats:
        parts = [part for part in parts if part.size] or [self._nothing]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
