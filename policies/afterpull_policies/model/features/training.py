"""The examples that had candidates, as the rows of one signal's regression."""

from typing import NamedTuple

import numpy as np

from ...arrays import TINY, Floats
from ...evidence.examples import Examples
from ...evidence.features import ARM_NAME, Feature, codes_of
from ...evidence.signals import PULL
from ..posterior import Posterior
from .regression import Counts
from .screening import PERIOD, SLOT, STEP
from .spans import Arrival

_NEARLY_ALL = 0.9
_LEAST_ARRIVED = 0.05


class Lead(NamedTuple):
    """The earlier signal that counts most in a later one's index.

    As far as the later one follows it on the same pull, it is measured against these events and not against pulls. So
    an arm's luck with clicks is not counted again when they turn into sales.
    """

    signal: int
    share: float  # of the later signal's events that follow it
    rate: Floats  # by row: its expected amount
    by_span: Floats  # its events, over those that the model expects


class Training:
    def __init__(self, examples: Examples, posterior: Posterior) -> None:
        self.examples, self.posterior, self.rules = examples, posterior, posterior.evidence.rules
        self.cells, self.rows = posterior.design.cells, examples.rows[examples.has_candidate(examples.rows)]
        self.is_pull = self.rows["kind"] == PULL
        self.period = self.cells.period_at(
            self.rows["step"], (self.rows["time"] // self.rules.cohort_width).astype(int)
        )
        codes, self.arm = np.unique(self.values_of(ARM_NAME), return_inverse=True)
        in_sums = np.array(codes_of(examples.arms.names), float)
        place = np.minimum(codes.searchsorted(in_sums), len(codes) - 1)
        self.arms = len(codes)
        self.arrivals = {signal: Arrival.of(posterior, signal) for signal in self.rules.names}
        # The sample numbers its arms by their codes. Each of these is -1 for an arm that the other side lacks.
        self.arm_of_sums = np.where(codes[place] == in_sums, place, -1)
        in_sample = np.full(len(codes) + 1, -1)
        in_sample[self.arm_of_sums] = np.arange(len(in_sums))
        self.arm_in_sums = in_sample[self.arm]

    def values_of(self, feature: Feature) -> Floats:
        if feature == SLOT:
            return self.rows["slot"].astype(float)
        if feature in (STEP, PERIOD):
            return self.of_periods(feature)[self.period]
        return np.asarray(self.examples.table.column(feature)[self.rows["context"]])

    def of_periods(self, feature: Feature) -> Floats:
        return (self.cells.period_steps if feature == STEP else self.cells.periods).astype(float)

    def share_following(self, signal: int, earlier: int) -> float:
        """If a share follows it and the rest is independent of it, this is that share."""
        rows, chance = self.rows, self._chance(earlier)
        hits = (rows["kind"] == earlier) & (rows["amount"] > 0)
        # An example of the earlier signal would have been kept for these.
        later = rows["draw"][(rows["kind"] == signal) & (rows["amount"] > 0) & (rows["draw"] < chance)]
        if not (self.rules.silence_is_zero and len(later)):
            return 0.0
        by_chance = min((1 / chance[hits]).sum() / (1 / self._chance(PULL)[self.is_pull]).sum(), _NEARLY_ALL)
        share = (np.isin(later, rows["draw"][hits]).mean() - by_chance) / (1 - by_chance)
        return 1.0 if share > _NEARLY_ALL else max(float(share), 0.0)

    def counts(self, signal: int, lead: Lead | None) -> Counts:
        """Before any offset. The exposure is in pulls."""
        rows, is_own = self.rows, self.rows["kind"] == signal
        per_amount = self.posterior.exposures[signal].events_per_amount.item()
        events, since = rows["amount"] * is_own * per_amount, self.rules.since(signal)
        arrival = self.arrivals[signal]
        per_pull = arrival.per_pull[self.period]
        shares = {PULL: self.is_pull * per_pull * (1 - lead.share if lead else 1), signal: is_own * arrival.per_posting}
        if lead:
            due = lead.rate * np.maximum(self.arrivals[lead.signal].per_pull, _LEAST_ARRIVED)[self.period]
            shares[lead.signal] = lead.share * per_pull * (rows["kind"] == lead.signal) * rows["amount"] / (due + TINY)
        arrived = rows["count"] * (rows["time"] >= since) / arrival.staying[self.period]
        # Commoner kinds are thinned more, and so are older steps. Each example stands for those that were dropped. That
        # adds noise, so the events and the exposure of such a step count for less.
        stands_for = {kind: self._chance(signal) / self._chance(kind) for kind in shares}
        exposure = np.sum([shares[kind] * stands_for[kind] for kind in shares], axis=0) * arrived
        squares = {kind: (it * arrived) ** 2 @ stands_for[kind] for kind, it in shares.items()}
        noise = np.sum([squares[kind] * (it - 1).clip(0) for kind, it in stands_for.items()], axis=0)
        weight = 1 / (1 + noise * events.sum() / (exposure.sum() ** 2 + TINY))
        return Counts(self.arm, (events * rows["count"] * weight).clip(0), (exposure * weight).clip(0))

    def _chance(self, kind: int) -> Floats:
        return self.examples.chance(kind, self.rows["arm"], self.rows["step"])
