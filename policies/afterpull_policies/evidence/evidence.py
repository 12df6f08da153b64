"""All that a policy or an analysis is told, and which of it is final."""

from dataclasses import dataclass

from ..arrays import Bools, Floats
from .audience import Audience
from .periods import Periods
from .rules import Rules
from .totals import Delays, Totals


@dataclass(frozen=True, slots=True)
class Evidence:
    """The paper's policies read only `totals`, so the rest is loaded only for those that ask."""

    rules: Rules
    totals: Totals
    now: float = 0.0
    delays: Delays | None = None
    periods: Periods | None = None
    audience: Audience | None = None  # from the context model, if there is one

    def over_time(self) -> tuple[Delays, Periods]:
        if self.delays is None or self.periods is None:
            raise ValueError("This model needs the evidence's delays and periods.")
        return self.delays, self.periods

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

    def closed_blocks(self) -> Bools:
        """The blocks whose last pull has closed."""
        rules = self.rules
        closed: Bools = self.over_time()[1].spans[1] < rules.first_open_cohort(self.now) * rules.cohort_width
        return closed
