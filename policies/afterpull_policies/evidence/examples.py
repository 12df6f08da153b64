"""A bounded sample of pulls and rewards with their contexts, from which the context model is fitted.

Pulls and each signal's events are sampled apart, because rewards are rarer and tell more. An example is kept
if its pull's random draw is below a threshold. So a reward that comes weeks later needs nothing of its pull to have
been kept, and a void or a refund finds exactly the example that it cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Bools, Floats, Ints
from .arm_sums import ArmSums
from .contexts import ContextTable, Request
from .features import ARM_NAME
from .signals import FURTHER, PULL

EXAMPLE = np.dtype(
    [
        ("kind", "u1"),  # `PULL`, or a signal
        ("count", "i1"),  # -1 takes one back
        ("slot", "u1"),
        ("step", "<u2"),
        ("arm", "<u2"),
        ("draw", "<f8"),  # in [0, 1), the same for all of a pull's examples
        ("time", "<f8"),  # of the pull
        ("amount", "<f8"),
        ("context", "<i4"),  # a row of the table
    ]
)

IMPORTED_STEP = 0  # no pull with features has it

_CAPACITY = (100_000, 40_000, 40_000) + (20_000,) * (FURTHER.stop - 3)  # by kind
_MOST_CELLS = 2_000_000  # of the table of contexts
_STEPS_PER_DOUBLING = 3  # of the chance to be kept, so that the sample leans to recent pulls
_SLACK = 0.9  # cut this far below a limit, so that the next cut is not at once


@dataclass
class Examples:
    """Never holds more than `_CAPACITY` examples and `_MOST_CELLS` values. The busiest arms are thinned first."""

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, EXAMPLE))
    table: ContextTable = field(default_factory=ContextTable)
    thresholds: Floats = field(default_factory=lambda: np.ones((len(_CAPACITY), 0)))  # (kinds, arms)
    seen: int = 0
    arms: ArmSums = field(default_factory=ArmSums)  # of all the examples that had candidates, kept or not
    imported_thresholds: Floats | None = None  # for those of `IMPORTED_STEP`, if it has them beside its own

    @property
    def own(self) -> "Examples":
        """Without the imported ones, unless there are no others."""
        rows = self.rows[self.rows["step"] != IMPORTED_STEP]
        return replace(self, rows=rows) if (rows["kind"] == PULL).any() else self

    def add(self, rows: np.ndarray, requests: Sequence[Request]) -> None:
        """Each row's `context` is a position in `requests`."""
        self.seen += len(rows)
        self.thresholds = self.thresholds_for(int(rows["arm"].max(initial=0)) + 1)
        rows = rows[self._is_kept(rows)]
        used, position = np.unique(rows["context"], return_inverse=True)
        rows["context"] = self.table.rows_of([requests[at] for at in used.tolist()])[position]
        self.rows = np.concatenate([self.rows, rows])
        if (self.rows["count"] < 0).any():
            self.rows = _netted(self.rows)
        self.limit(1)

    def limit(self, room: float) -> None:
        """To this share of the usual limits."""
        self._thin([room * it for it in _CAPACITY])
        while (share := room * _MOST_CELLS / max(self.table.size, 1)) < 1:
            self._thin((np.bincount(self.rows["kind"], minlength=len(_CAPACITY)) * share).tolist())

    def thresholds_for(self, arms: int) -> Floats:
        """For at least that many."""
        kinds, known = self.thresholds.shape
        return np.pad(self.thresholds, [(0, len(_CAPACITY) - kinds), (0, max(arms - known, 0))], constant_values=1)

    def chance(self, kind: int | Ints, arm: Ints, step: Ints) -> Floats:
        """That an example was kept."""
        chances: Floats = np.minimum(self.thresholds[kind, arm] * _lean(step), 1)
        if self.imported_thresholds is None:
            return chances
        return np.where(step == IMPORTED_STEP, self.imported_thresholds[kind, arm], chances)

    def has_candidate(self, rows: np.ndarray) -> Bools:
        return np.asarray(~np.isnan(self.table.column(ARM_NAME)[rows["context"]]))

    def visitors(self) -> Floats:
        """How many pulls each context of the table stands for."""
        pulls = self.rows[self.rows["kind"] == PULL]
        stands_for = pulls["count"] / self.chance(PULL, pulls["arm"], pulls["step"])
        return np.maximum(np.bincount(pulls["context"], stands_for, len(self.table.keys)), 0)

    def _is_kept(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(_priority(rows) < self.thresholds[rows["kind"], rows["arm"]])

    def _thin(self, capacities: Sequence[float]) -> None:
        for kind, capacity in enumerate(capacities):
            if len(rows := self.rows[self.rows["kind"] == kind]) > capacity:
                counts, priority = np.bincount(rows["arm"]), _priority(rows)
                most = _fair_limit(counts, capacity * _SLACK)
                for arm in np.flatnonzero(counts > most).tolist():
                    self.thresholds[kind, arm] = np.partition(priority[rows["arm"] == arm], most)[most]
                self.rows = self.rows[self._is_kept(self.rows)]
        is_used = np.bincount(self.rows["context"], minlength=len(self.table.keys)) > 0
        self.rows["context"] = (is_used.cumsum() - 1)[self.rows["context"]]
        self.table.keep(np.flatnonzero(is_used))


def _lean(step: Ints) -> Floats:
    return np.exp2(step / _STEPS_PER_DOUBLING)


def _priority(rows: np.ndarray) -> Floats:
    return np.asarray(rows["draw"] / _lean(rows["step"]))


def _fair_limit(counts: Ints, capacity: float) -> int:
    """The most that any arm may keep, if the smaller ones keep all they have."""
    ordered = np.sort(counts)
    smaller = ordered.cumsum() - ordered
    limits = (capacity - smaller) / np.arange(len(ordered), 0, -1)
    return int(limits[(ordered > limits).argmax()])


def _netted(rows: np.ndarray) -> np.ndarray:
    """Without the examples that were taken back, nor those that took them back."""
    rows = rows[np.lexsort([rows[name] for name in ("amount", "kind", "draw")])]
    same = np.all([rows[name][1:] == rows[name][:-1] for name in ("amount", "kind", "draw")], axis=0)
    firsts = np.flatnonzero(np.r_[True, ~same])
    counts, rows = np.add.reduceat(rows["count"], firsts), rows[firsts]
    rows["count"] = counts
    return np.asarray(rows[counts != 0])
