"""All that a policy or an analysis is told, and which of it is final."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..arrays import Bools, Floats, Grouping
from .audience import Audience
from .history import History
from .rules import Rules
from .signals import pulls_of
from .table import Table
from .totals import Totals


@dataclass(frozen=True, slots=True)
class Evidence:
    """The paper's policies read only `totals`, so the rest is loaded only for those that ask."""

    rules: Rules
    totals: Totals
    now: float = 0.0
    loaded_table: Table | None = None
    audience: Audience | None = None  # from the context model, if there is one
    live_arms: int | None = None  # if any follow these, they have been removed: they are evidence, but cannot be chosen
    histories: Sequence[History] = ()  # of imported logs, oldest first. Only a `WarmStart` reads them

    @classmethod
    def empty(cls, rules: Rules, arms: int) -> "Evidence":
        return cls(rules, Totals.zeros(1, arms), 0.0, Table.empty(1, arms))

    @property
    def table(self) -> Table:
        if self.loaded_table is None:
            raise ValueError("The evidence was loaded without its table.")
        return self.loaded_table

    def of_signal(self, signal: int) -> "Evidence":
        """With only the pulls that could have it."""
        if (since := self.rules.since(signal)) == -math.inf and pulls_of(signal) not in self.table.cells.event_sums:
            return self
        table = self.table.since(signal, since)
        pulls = Grouping(table.cells.arm, table.cells.arms).sum(table.cells.sums.pulls).T
        return replace(self, totals=self.totals._replace(pulls=pulls), loaded_table=table)

    def known_short(self) -> tuple[Floats, Floats]:
        """The count and the sum of the short rewards that are taken as known."""
        totals = self.totals
        return totals.pulls if self.rules.silence_is_zero else totals.short_count, totals.short_sum

    def final_long(self) -> tuple[Floats, Floats]:
        """The count and the sum of the long rewards that are final."""
        totals = self.totals
        if self.rules.silence_is_zero:
            return totals.closed_pulls, totals.closed_long_sum
        return totals.long_count, totals.long_sum

    def final_pairs(self) -> tuple[Floats, Floats, Floats]:
        """The count, short sum and long sum of the pulls whose two rewards are both final."""
        totals = self.totals
        if self.rules.silence_is_zero:
            return totals.closed_pulls, totals.closed_short_sum, totals.closed_long_sum
        return totals.pair_count, totals.pair_short, totals.pair_long

    def unknown_long(self) -> Floats:
        """The pulls whose long reward may still be anything."""
        totals = self.totals
        return totals.pending if self.rules.silence_is_zero else totals.pulls - totals.long_count

    def closed_periods(self) -> Bools:
        """The periods whose last pull has closed."""
        rules = self.rules
        closed: Bools = self.table.cells.times[1] < rules.first_open_cohort(self.now) * rules.cohort_width
        return closed
