"""What a catalogue's arms have earned, by their own rewards alone. All values are on the [0, 1] scale."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio, sums_by
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import row_of
from ..evidence.rules import Rules
from ..evidence.signals import LONG
from ..model.exposure import Exposure
from ..model.features.spans import arrived_by_period, mean_over
from ..model.posterior import Posterior
from ..model.sample import Sample
from .band import Band
from .summary import Estimates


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
        sizes = {signal: self._pulls_heard_from(signal, arms) for signal in exposures}
        bands = {signal: _band(it, rules, self.amount(signal)[arms], sizes[signal]) for signal, it in exposures.items()}
        has_closed = self._posterior.evidence.totals.closed_pulls.any()
        is_known = {it: (sizes[it] > 0) & (exposures[it].has_events.any() or has_closed) for it in exposures}
        return Estimates.of(bands, rules), is_known

    def _pulls_heard_from(self, signal: int, arms: Ints) -> Floats:
        """Each counts by the share of its events that would have come by now."""
        rules, exposure = self._posterior.evidence.rules, self._posterior.exposures[signal]
        if not rules.silence_is_zero:
            return self.posted(signal)[arms]
        spans, since = np.flatnonzero(np.isin(self._spans.arm, arms)), rules.since(signal)
        start, end = (it[spans] for it in self._spans.extents())
        arrived = mean_over(exposure, arrived_by_period(exposure), start, end)
        could_have = np.where(start >= since, 1, ratio(np.maximum(end - np.maximum(since, start), 0), end - start))
        pulls = sums_by(self._spans.arm[spans], self._spans.pulls[spans] * could_have * arrived, len(self.names))
        return np.maximum(pulls, self.amount(signal))[arms]

    def _by_arm(self, by_span: Floats) -> Floats:
        return sums_by(self._spans.arm, by_span, len(self.names)).clip(0)


def _band(exposure: Exposure, rules: Rules, amount: Floats, pulls: Floats) -> Band:
    moments, tail = exposure.moments, exposure.tail
    sample = Sample(ratio(amount, pulls).clip(0, 1)[None], pulls / (moments.dispersion() * moments.design_effect()))
    value, lower, upper = Band.of(sample).times(np.ones(1), exposure.delay.shared_variance * rules.silence_is_zero)
    return Band(np.minimum(value * tail.factor, 1), lower, np.minimum(upper * np.maximum(tail.most, tail.factor), 1))
