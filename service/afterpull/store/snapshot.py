"""All of an experiment's evidence: each shard's at one instant."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.arm_sums import ArmSums
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.table import Table
from afterpull_policies.evidence.totals import SIGNAL_COUNTS
from afterpull_policies.inference.arm_guardrails import Stops

from . import journal
from .experiment import Experiment, StoredState
from .feature_model import PublishedFeatures
from .imports import NamedHistory
from .interface import Cells, Wanted
from .keys import BUSY_UNIT, NOTES, TOTALS, UNATTRIBUTED_COUNT
from .model import Published
from .sums import TotalsTable
from .units import BusyUnit

WANTED: Wanted = {TOTALS: None, NOTES: [BUSY_UNIT], **journal.WANTED}


class CurrentSums(NamedTuple):
    """Each arm's sums as the latest fit left them, and the journal of the examples that have come since."""

    folded: ArmSums
    journal: Cells


@dataclass(frozen=True)
class Snapshot:
    """Holds the `WANTED` buckets as they were read, and parses them when asked: that can be done on another thread."""

    experiment: Experiment
    state: StoredState
    shards: Sequence[dict[str, Cells]]
    now_ms: int
    published: Published | None = None
    features: PublishedFeatures | None = None
    stops: Stops = field(default_factory=Stops)
    fitting_failure: str | None = None
    arm_sums: CurrentSums | None = None  # a catalogue's, if they were asked for
    histories: Sequence[NamedHistory] = ()

    @cached_property
    def table(self) -> Table:
        return journal.read_table(self.experiment, self.shards, self.now_ms)

    @property
    def unattributed(self) -> int:
        return round(sum(float(found[TOTALS].get(UNATTRIBUTED_COUNT, 0)) for found in self.shards))

    @property
    def busy_unit(self) -> BusyUnit | None:
        """The latest that a worker has noted."""
        noted = [BusyUnit.decode(stored) for found in self.shards if (stored := found[NOTES].get(BUSY_UNIT))]
        return max(noted, default=None)

    @cached_property
    def totals(self) -> TotalsTable:
        totals = TotalsTable(len(self.experiment.columns), {})
        for found in self.shards:
            totals.add(found[TOTALS])
        return totals

    def counts(self, signal: int) -> Floats:
        """By column, the pulls that have had this further signal."""
        return self.totals[SIGNAL_COUNTS[signal]]

    @cached_property
    def of_arms(self) -> Evidence:
        """What the posterior of the arms is fitted to, for decisions and stats alike."""
        return replace(self.evidence(self.experiment.live_then_removed), live_arms=len(self.experiment.live))

    def evidence(self, columns: Ints, *, without_sides: bool = False) -> Evidence:
        """`without_sides` leaves the columns of holdouts empty, since their pulls are in their arms' columns too."""
        experiment, totals = self.experiment, self.totals.of(columns)
        audience = self.published and self.published.model.audience.of_arms(columns)
        if without_sides:
            for sums in totals:
                sums *= np.isin(columns, experiment.arm_columns)
        table = self.table.of_arms(columns, among=experiment.arm_columns if without_sides else None)
        histories = [it.of([experiment.columns[at] for at in columns.tolist()]) for it in self.histories]
        return Evidence(experiment.rules, totals, experiment.age(self.now_ms), table, audience, histories=histories)
