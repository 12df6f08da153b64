"""All of an experiment's evidence: each shard's at one instant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterpull_policies.arrays import Ints
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.periods import Periods

from . import journal
from .experiment import Experiment, StoredState
from .interface import Cells, Wanted
from .keys import BUSY_UNIT, DELAYS, NOTES, TOTALS, UNATTRIBUTED_COUNT
from .model import Published
from .sums import DelaysTable, TotalsTable
from .units import BusyUnit

WANTED: Wanted = {TOTALS: None, DELAYS: None, NOTES: [BUSY_UNIT], **journal.WANTED}


@dataclass(frozen=True)
class Snapshot:
    """Holds the `WANTED` buckets as they were read, and parses them when asked: that can be done on another thread."""

    experiment: Experiment
    state: StoredState
    shards: Sequence[dict[str, Cells]]
    now_ms: int
    published: Published | None = None
    fitting_failure: str | None = None

    @cached_property
    def periods(self) -> Periods:
        return journal.read_periods(self.experiment, self.shards, self.now_ms)

    @property
    def unattributed(self) -> int:
        return round(sum(float(found[TOTALS].get(UNATTRIBUTED_COUNT, 0)) for found in self.shards))

    @property
    def busy_unit(self) -> BusyUnit | None:
        """The latest that a worker has noted."""
        noted = [BusyUnit.decode(stored) for found in self.shards if (stored := found[NOTES].get(BUSY_UNIT))]
        return max(noted, default=None)

    @cached_property
    def _tables(self) -> tuple[TotalsTable, DelaysTable]:
        columns = len(self.experiment.columns)
        totals, delays = TotalsTable(columns, {}), DelaysTable(columns, {})
        for found in self.shards:
            totals.add(found[TOTALS])
            delays.add(found[DELAYS])
        return totals, delays

    def evidence(self, columns: Ints, *, without_sides: bool = False) -> Evidence:
        """`without_sides` leaves the columns of holdouts empty, since their pulls are in their arms' columns too."""
        experiment, (totals, delays) = self.experiment, self._tables
        audience = self.published and self.published.model.audience.of_arms(columns)
        found = totals.of(columns), delays.of(columns), self.periods.of_arms(columns)
        if without_sides:
            sides = ~np.isin(columns, experiment.arm_columns)
            for field in (*found[0], *found[1]):
                field[:, sides] = 0
            found[2].table[:, :, sides] = 0
        return Evidence(experiment.rules, found[0], experiment.age(self.now_ms), *found[1:], audience)
