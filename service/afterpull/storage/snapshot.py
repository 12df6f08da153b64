"""All of an experiment's evidence at one instant."""

from dataclasses import dataclass
from functools import cached_property

from afterpull_policies.arrays import Ints
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.periods import Periods

from . import journal
from .experiment import Experiment, StoredState
from .keys import DELAYS, TOTALS
from .store import Cells, Wanted
from .sums import DelaysTable, TotalsTable

WANTED: Wanted = {TOTALS: None, DELAYS: None, **journal.WANTED}


@dataclass(frozen=True)
class Snapshot:
    """Holds the `WANTED` buckets as they were read, and parses them when asked: that can be done on another thread."""

    experiment: Experiment
    state: StoredState
    found: dict[str, Cells]
    now_ms: int

    @cached_property
    def periods(self) -> Periods:
        return journal.read_periods(self.experiment, self.found, self.now_ms)

    @cached_property
    def _tables(self) -> tuple[TotalsTable, DelaysTable]:
        columns = len(self.experiment.columns)
        return TotalsTable(columns, self.found[TOTALS]), DelaysTable(columns, self.found[DELAYS])

    def evidence(self, columns: Ints) -> Evidence:
        experiment, (totals, delays) = self.experiment, (table.of(columns) for table in self._tables)
        periods = self.periods.of_arms(columns)
        return Evidence(experiment.rules, totals, experiment.age(self.now_ms), delays, periods)  # type: ignore[arg-type]
