"""What a catalogue's arms have earned, by their own rewards alone. All values are on the [0, 1] scale."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio, sums_by
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import row_of
from ..evidence.signals import LONG
from ..model.features.spans import Arrival, mean_over
from ..model.posterior import Posterior
from ..model.sample import Sample
from .band import Band
from .summary import Estimates, rewards_are_alike


class ArmFigures:
    """From the sums of the latest fit and the examples that have come since, so that the counts are exact."""

    def __init__(self, sums: ArmSums, rows: np.ndarray, arms: Sequence[str], posterior: Posterior) -> None:
        """`arms` has the arm of each request of the `rows`."""
        self._posterior = posterior
        self._spans, _ = sums.joined(rows, arms, np.zeros((len(posterior.exposures), len(rows))))
        self.names = self._spans.names
        self.pulls = self._by_arm(self._spans.pulls)

    def posted(self, signal: int) -> Floats:
        return self._by_arm(self._spans.posted[row_of(signal)])

    def amount(self, signal: int) -> Floats:
        return self._by_arm(self._spans.amount[row_of(signal)])

    def pending(self) -> Floats:
        """Open pulls with no long reward. In a span that is closing, they are taken to be spread evenly."""
        spans, closed_before = self._spans, self._closed_before
        (first, last, _), unanswered = spans.times, spans.pulls - spans.posted[row_of(LONG)]
        is_open = np.where(first >= closed_before, 1, ratio(last - closed_before, last - first).clip(0, 1))
        return self._by_arm(unanswered * is_open)

    def final_long(self) -> tuple[Floats, Floats]:
        """As `Evidence.final_long`, from the spans that have closed."""
        spans = self._spans
        if not self._posterior.evidence.rules.silence_is_zero:
            return self.posted(LONG), self.amount(LONG)
        open_since = np.full(len(self.names), np.inf)
        np.minimum.at(open_since, spans.arm, np.where(spans.times[1] < self._closed_before, np.inf, spans.times[0]))
        is_closed = spans.times[1] < open_since[spans.arm]
        return self._by_arm(spans.pulls * is_closed), self._by_arm(spans.amount[row_of(LONG)] * is_closed)

    @property
    def _closed_before(self) -> float:
        evidence = self._posterior.evidence
        return evidence.rules.first_open_cohort(evidence.now) * evidence.rules.cohort_width

    def estimates(self, arms: Ints) -> tuple[Estimates, dict[int, Bools]]:
        """Of these arms, with the rewards that are still to come; and by signal, those of which anything is known."""
        exposures, rules = self._posterior.exposures, self._posterior.evidence.rules
        bands, sizes = dict[int, Band](), dict[int, Floats]()
        for signal in exposures:
            sizes[signal], error, staying = self._heard(signal, arms)
            value, lower, upper = self._before_refunds_to_come(signal, arms, sizes[signal], error)
            bands[signal] = Band(value * staying, lower * staying**2, upper)  # it may have twice the refunds, or none
        has_closed = self._posterior.evidence.totals.closed_pulls.any()
        is_known = {it: (sizes[it] > 0) & (exposures[it].has_events.any() or has_closed) for it in exposures}
        return Estimates.of(bands, rules), is_known

    def _heard(self, signal: int, arms: Ints) -> tuple[Floats, Floats, Floats]:
        """The pulls that `Arrival` counts as heard, their relative error, and the share of their rewards that stays."""
        exposure, arrival = self._posterior.exposures[signal], Arrival.of(self._posterior, signal)
        spans, since = np.flatnonzero(np.isin(self._spans.arm, arms)), self._posterior.evidence.rules.since(signal)
        start, end = (it[spans] for it in self._spans.extents())
        could_have = np.where(start >= since, 1, ratio(np.maximum(end - np.maximum(since, start), 0), end - start))
        pulls = self._spans.pulls[spans] * could_have

        def counted(factor: Floats) -> Floats:
            """Postings since the latest fit are entries of their own, with their pulls' times."""
            heard = pulls * mean_over(exposure, arrival.per_pull * factor, start, end)
            if arrival.per_posting:
                posted = self._spans.posted[row_of(signal), spans]
                heard += posted * arrival.per_posting * mean_over(exposure, factor, start, end)
            return sums_by(self._spans.arm[spans], heard, len(self.names))[arms]

        heard, staying = counted(np.ones_like(arrival.staying)), np.ones(len(arms))
        if (arrival.staying < 1).any():
            staying = np.where(heard > 0, ratio(heard, counted(1 / arrival.staying)), arrival.staying.min())
        error = ratio(counted(exposure.delay_of_amounts.shared_error[0, 0]), heard) * (1 - arrival.per_posting)
        return np.maximum(heard, self.amount(signal)[arms]), error, staying

    def _before_refunds_to_come(self, signal: int, arms: Ints, heard: Floats, error: Floats) -> Band:
        exposure, is_zero = self._posterior.exposures[signal], self._posterior.evidence.rules.silence_is_zero
        moments, tail, amount = exposure.moments, exposure.tail, self.amount(signal)[arms]
        size = heard / (moments.dispersion() * moments.design_effect())
        seen = Band.of(Sample(ratio(amount, heard).clip(0, 1)[None], size))
        value, lower, upper = seen.times(np.ones(1), exposure.delay.shared_variance * is_zero + error**2)
        if not is_zero and rewards_are_alike(exposure).item():  # other rewards may just be slower
            pulls, posted = self.pulls[arms][None], self.posted(signal)[arms]
            least, most = (Sample(ratio(it, pulls).clip(0, 1), pulls) for it in (amount, amount + pulls - posted))
            lower, upper = np.minimum(lower, least.interval()[0]), np.maximum(upper, most.interval()[1])
        return Band((value * tail.factor).clip(max=1), lower, (upper * np.maximum(tail.most, tail.factor)).clip(max=1))

    def _by_arm(self, by_span: Floats) -> Floats:
        return sums_by(self._spans.arm, by_span, len(self.names)).clip(0)
