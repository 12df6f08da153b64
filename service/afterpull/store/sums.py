"""Between the cells that hold totals, and the policies' arrays."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.totals import ON_CLOSE, SIGNAL_COUNTS, Totals

from .experiment import Experiment
from .interface import Cells, Change
from .keys import TOTALS, cohort_bucket, parse_sum_cell, sum_cell

_parsed = lru_cache(maxsize=1 << 16)(parse_sum_cell)
_named = lru_cache(maxsize=1 << 16)(sum_cell)

# Counts are exact, but a sum keeps a rounding error when all of its terms have been taken back.
_COUNT_OF = {
    **dict.fromkeys(("short_sum", "short_squares", "closed_short_sum"), "short_count"),
    **dict.fromkeys(("long_sum", "long_squares", "pair_long", "closed_long_sum"), "long_hits"),
    **dict.fromkeys(("long_excess", "closed_long_excess"), "long_capped"),
    "pair_short": "pair_count",
}
_SUM_ROWS, _COUNT_ROWS = ([Totals._fields.index(it) for it in names] for names in (_COUNT_OF, _COUNT_OF.values()))


_POSTED = ("short_count:", "long_count:", "further_count:")


class Counts(NamedTuple):
    """All that most decisions need of the totals."""

    served: float  # by all arms, removed ones too
    pulls: float  # this and `rewards` are of the live arms
    rewards: float

    def plus(self, cells: Mapping[str, float] | Cells, experiment: Experiment) -> "Counts":
        (served, pulls, rewards), columns, live = self, experiment.columns, experiment.live_set
        for cell, amount in cells.items():
            if cell.startswith("served:"):
                (column,) = _parsed(cell)[1]
                served += float(amount) * (columns[column] is not None)
                pulls += float(amount) * (column in live)
            elif cell.startswith(_POSTED) and _parsed(cell)[1][0] in live:
                rewards += float(amount)
        return Counts(served, pulls, rewards)


NO_COUNTS = Counts(0.0, 0.0, 0.0)


class SumTable:
    """Sums by field and place. Fields that a later release added are passed over, and so stay as they are."""

    def __init__(self, fields: Sequence[str], shape: tuple[int, ...], cells: Cells) -> None:
        self.values: Floats = np.zeros((len(fields), *shape))
        self._row_of: dict[str, Floats] = dict(zip(fields, self.values, strict=True))
        self.add(cells)

    def __getitem__(self, field: str) -> Floats:
        return self._row_of[field]

    def add(self, cells: Mapping[str, float] | Cells) -> None:
        for cell, amount in cells.items():
            if (row := self._row_of.get(cell.partition(":")[0])) is not None:
                row[_parsed(cell)[1]] += float(amount)


class TotalsTable(SumTable):
    def __init__(self, columns: int, cells: Cells) -> None:
        super().__init__((*Totals._fields, *SIGNAL_COUNTS.values()), (columns,), cells)

    def of(self, columns: Ints) -> Totals:
        values = np.maximum(self.values[: len(Totals._fields)].take(columns, axis=1), 0)
        values[_SUM_ROWS] *= values[_COUNT_ROWS] > 0
        return Totals(*values[:, None])


def add_to_totals(change: Change, column: int, terms: Mapping[str, float], cohort: int, fence: int) -> None:
    """Add to a column's totals, and to its part of the cohort: or, if that has closed, to the closed totals."""
    totals = change.add[TOTALS]
    for field, amount in terms.items():
        if amount:
            totals[cell := _named(field, column)] += amount
            if field in ON_CLOSE and cohort >= fence:
                change.add[cohort_bucket(cohort)][cell] += amount
            elif field in ON_CLOSE:
                totals[_named(ON_CLOSE[field], column)] += amount


def close_cohort(change: Change, cohort: Cells) -> None:
    """Add a cohort's sums to the closed totals."""
    for cell, amount in cohort.items():
        field, place = _parsed(cell)
        change.add[TOTALS][_named(ON_CLOSE.get(field, f"closed_{field}"), *place)] += float(amount)
