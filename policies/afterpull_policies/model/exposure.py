"""One signal as Poisson counts: what each cell has earned, on how many pulls' worth of exposure, and its weight."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..arrays import TINY, Bools, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.signals import SHORT
from ..evidence.timing import DelaySums
from .delay import LEVEL_EVENTS, Delay
from .design import Design
from .dispersion import Moments
from .regression import Counts
from .reporting import Reporting
from .sample import LEAST_VARIANCE, Sample
from .tail import Tail
from .triangle import Triangle

_ANSWERED_PULLS = 100.0  # a prior: an arm is answered as often as the others, until this many pulls say otherwise
_OVERDUE_DOUBT = 2.5
_DEPENDENCE = 9.0  # a squared z-score: past three sigmas, a reward's delay is taken to depend on its size


class _Exposed(NamedTuple):
    by_cell: Floats
    by_period: Floats
    inflation: Floats | float = 1.0  # of each arm's variance


class Exposure:
    """Where silence is 0, a pull counts as the share of rewards that have arrived by its age. Where silence is unknown,
    it counts once its reward is posted.

    A cell's weight is 1 over its quasi-Poisson dispersion. Arrays by period have the shape (runs, arms, periods).
    """

    def __init__(self, evidence: Evidence, design: Design, signal: int) -> None:
        evidence = self._evidence = evidence.of_signal(signal)
        self.signal, self.design = signal, design.with_pulls(evidence.table.cells)
        self._is_zero, self._sums = evidence.rules.silence_is_zero, design.cells.of(signal)
        self.moments = Moments.of(evidence, signal, silence_is_zero=self._is_zero)
        self.has_events = total(self.moments.amount) > 0
        self.amount_by_cell = self._sums.amount * (self.moments.amount > 0).T[design.cells.arm]
        self.amount = design.by_period(self.amount_by_cell)
        self.by_cell, self.by_period, self._inflation = self._by_age() if self._is_zero else self._by_posting()

    @cached_property
    def delay(self) -> Delay:
        """Of the amounts where silence is 0, and otherwise of the postings."""
        return self.delay_of_amounts if self._is_zero else self._fit_delay(self._by_delay.pulls, self.posted)

    @cached_property
    def tail(self) -> Tail:
        if not self._is_zero:
            ones = np.ones_like(self.has_events, float)
            return Tail(factor=ones, most=ones, slower=np.zeros_like(self.moments.amount), age=ones * np.inf)
        return Tail.of(self.delay, may_be_late=self.signal != SHORT)

    @cached_property
    def posted(self) -> Floats:
        return self.design.by_period(self._sums.pulls)

    @property
    def has_zeros(self) -> Bools:
        """(runs, 1): whether a further signal has ever been posted as 0, on any arm."""
        paths = self._evidence.table.paths.get(self.signal)
        hits = 0 if paths is None else paths.sums[0].sum(axis=0)[:, None]
        return np.asarray(total(self.posted.sum(axis=-1)) > hits + 0.5)

    @property
    def pending(self) -> Floats:
        """(runs, arms): the open pulls that have not had this reward."""
        return np.maximum((self.design.pulls - self.posted) @ ~self._evidence.closed_periods(), 0)

    @cached_property
    def plain(self) -> Sample:
        """Each arm's rate with no regard to conditions."""
        mean = np.clip(ratio(self.moments.amount, self.by_period.sum(axis=-1)), 0, 1)
        return Sample(mean, (self.by_period * self._weight).sum(axis=-1) * np.maximum(1 - mean, LEAST_VARIANCE))

    @property
    def events_per_amount(self) -> Floats:
        """(runs, 1): the typical arm's weight."""
        mean, moments = self.plain.mean, self.moments
        return np.asarray(
            1 / (np.maximum(1 - mean, LEAST_VARIANCE) * moments.dispersion()).mean(axis=-1, keepdims=True)
        )

    @property
    def shared_error(self) -> Floats:
        """As `Delay.shared_error`."""
        return self.delay.shared_error if self._is_zero else np.zeros_like(self.by_period[:, :1])

    def counts(self, offset: Floats | float) -> Counts:
        """`offset` is a factor on each cell's exposure that the rest of the model knows."""
        design = self.design
        weight, exposure = design.by_cell(self._weight), self.by_cell * offset
        by_period = self.by_period.sum(axis=1, keepdims=True)
        error, whole = (
            np.add.reduceat(it, design.epoch_starts, -1) for it in (by_period * self.shared_error, by_period)
        )
        return Counts(
            events=design.by_block(self.amount_by_cell * weight),
            exposure=design.by_block(exposure * weight),
            traffic=design.by_block(self.by_cell).sum(axis=1, keepdims=True),
            shared_error=ratio(error, whole)[..., design.block_epoch],
        )

    @cached_property
    def _weight(self) -> Floats:
        typical, moments = self.moments.typical[..., None], self.moments
        expected = self.by_period * ratio(moments.amount[..., None], total(self.by_period))
        seen, due = (it.sum(axis=1, keepdims=True) + LEVEL_EVENTS * typical for it in (self.amount, expected))
        expected *= seen / due
        rate = ratio(expected, self.design.pulls if self._is_zero else self.by_period)
        dispersion = np.maximum(1 - rate, LEAST_VARIANCE) * moments.dispersion()[..., None]
        return 1 / (dispersion * (self.delay.overdispersion(expected / typical) if self._is_zero else self._inflation))

    def _by_age(self) -> _Exposed:
        design = self.design
        by_cell = design.cells.sums.pulls * design.by_cell(self.delay.arrived)
        if self.has_events.all():
            return _Exposed(by_cell, design.pulls * self.delay.arrived)
        by_cell = np.maximum(by_cell, self._sums.pulls * ~self.has_events.T)  # only zeros have been posted
        return _Exposed(by_cell, design.by_period(by_cell))

    def _by_posting(self) -> _Exposed:
        """If a reward's delay depends on its size, those that have come are a biased sample.

        What rewards lack of their maximum is then a signal too, with delays of its own, and the two together say what
        share of an arm's pulls is ever answered. That adds noise, so it is done only as far as the dependence is seen.
        """
        design, dependent = self.design, self.dependence[..., None]
        if not dependent.any():
            return _Exposed(self._sums.pulls, self.posted, self._inflation_if_alike())
        of_amounts = self.delay_of_amounts
        of_rest = self._fit_delay(
            self._by_delay.pulls - self._by_delay.amount, np.maximum(self.posted - self.amount, 0)
        )
        amounts, rests = total(self.amount), of_rest.events
        due, rest_due = (total(design.pulls * it.arrived) + TINY for it in (of_amounts, of_rest))
        earned = np.minimum(amounts / due, 1)
        usual = sum(
            ratio(it.sum(axis=1, keepdims=True), size.sum(axis=1, keepdims=True))
            for it, size in ((amounts, due), (rests, rest_due))
        )
        rest = (rests + _ANSWERED_PULLS * np.maximum(usual - earned, 0)) / (rest_due + _ANSWERED_PULLS)
        share = dependent[..., 0].T[design.cells.arm]
        if_dependent = design.cells.sums.pulls * design.by_cell(of_amounts.arrived * (earned + rest))
        by_cell = (1 - share) * self._sums.pulls + share * if_dependent
        expected = design.pulls * of_amounts.arrived * earned
        inflation = of_amounts.overdispersion(expected / self.moments.typical[..., None])
        inflation *= 1 + earned * np.maximum(due / (rest_due + _ANSWERED_PULLS) - 1, 0)
        return _Exposed(by_cell, design.by_period(by_cell), 1 + dependent * (inflation - 1))

    def _inflation_if_alike(self) -> Floats | float:
        """While no arm has had two different rewards, each mean is in doubt as far as others are overdue."""
        is_alike = self.moments.are_alike.all(axis=-1, keepdims=True) & self.has_events
        if not is_alike.any():
            return 1.0
        posted = total(self.posted)
        overdue_per_posted = np.maximum(total(self.design.pulls * self.delay.arrived) / (posted + 1) - 1, 0)
        variance = _OVERDUE_DOUBT * overdue_per_posted**2 * is_alike[..., None]
        return np.asarray(1 + posted * variance / self.moments.dispersion()[..., None])

    @cached_property
    def dependence(self) -> Floats:
        """(runs, arms): the probability that delay depends on size, by their correlation in the arm or in all arms."""
        delays, moments = self._by_delay, self.moments
        position = self._evidence.table.timing(self.signal).bins.astype(float)
        centre, square = (ratio(np.tensordot(it, delays.pulls, 1), moments.pulls) for it in (position, position**2))
        covariance = np.tensordot(position, delays.amount, 1) - moments.amount * centre
        spread = np.maximum(moments.square - ratio(moments.amount**2, moments.pulls), 0)
        z_squared = covariance**2 / (spread * np.maximum(square - centre**2, 0) + 1e-6)
        chance = expit(np.maximum(z_squared, z_squared.mean(axis=-1, keepdims=True)) - _DEPENDENCE)
        return np.asarray(chance * (chance.max() >= 0.01))

    @cached_property
    def _by_delay(self) -> DelaySums:
        return self._evidence.table.timing(self.signal).delays

    @cached_property
    def delay_of_amounts(self) -> Delay:
        typical = self.moments.typical
        by_delay = self._by_delay.amount * ((self.moments.amount > 0) / typical)
        return self._fit_delay(by_delay, self.amount / typical[..., None])

    def _fit_delay(self, by_delay: Floats, by_period: Floats) -> Delay:
        evidence = self._evidence
        triangle = Triangle.of(evidence, self.signal, by_delay, by_period, self.design.pulls, evidence.rules.window)
        return Delay.fit(triangle, Reporting(evidence.table.timing(self.signal), evidence.now))
