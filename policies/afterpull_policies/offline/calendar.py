"""A queue of future events that stays cheap when it is polled every round and holds millions."""

import numpy as np

from ..arrays import Floats

_SPANS = (6, 48, 384, 3072)


class Calendar:
    """Events are the rows of a matrix, whose first column is the step at which they fall due.

    Each level holds the next few steps and hands the rest to a coarser one, so a poll scans few rows.
    """

    def __init__(self, columns: int, spans: tuple[int, ...] = _SPANS) -> None:
        self._nothing: Floats = np.empty((0, columns))
        self._rows: list[Floats] = [self._nothing]
        self._span = spans[0] if spans else 0
        self._later = Calendar(columns, spans[1:]) if spans else None
        self._complete_until = -1

    def push(self, events: Floats) -> None:
        self._rows.append(events)

    def pop(self, step: int) -> Floats:
        """Remove and return all that is due by `step`."""
        if self._later and step > self._complete_until:
            self._complete_until = step + self._span
            self._later._rows += self._rows
            self._rows = [self._later.pop(self._complete_until)]
        rows = np.concatenate(self._rows) if len(self._rows) > 1 else self._rows[0]
        due = rows[:, 0] <= step
        if due.all():
            self._rows = [self._nothing]
            return rows
        self._rows = [rows.compress(~due, axis=0)]
        return rows.compress(due, axis=0)
