"""What the treated side of a holdout has earned beyond what the control would have, uncapped.

A *stage* is a time in which the holdout's share was fixed, so its two sides met the same conditions. The control's
mean in each stage stands in for that stage's treated pulls. Each of the two totals is a weighted sum of skewed
amounts, and gets Fay and Feuer's Gamma interval. They are combined by Newcombe's method.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from ..arrays import Bools, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.signals import LONG, REFUND, SHORT, excess_of
from ..model.design import Design
from ..model.dispersion import Moments
from ..model.exposure import Exposure
from ..model.refunds import Refunds
from .band import Band

_SPANS = 8
_LEAST_EXPOSURE = 0.5  # pulls
_ALIKE = 0.9  # the least ratio between the shares of the two sides' rewards that have arrived
_RIPE = 0.3  # the least share of their rewards from which to say what pulls earn in the end
_TAIL = 0.025


class Gain(NamedTuple):
    """Each has the shape (runs, 1), on the signal's [0, 1] scale. The bands mean nothing where `pulls` is 0."""

    pulls: Floats  # the treated ones that had a control beside them
    per_pull: Band  # once its rewards have come
    is_ripe: Bools  # enough of them have for `per_pull` to mean something
    total: Band  # so far


class Span(NamedTuple):
    start: float
    end: float
    periods: Bools


class Gains:
    """Of one signal. The evidence has two columns for each stage: its control side, and then its treated one."""

    def __init__(self, evidence: Evidence, design: Design, signal: int) -> None:
        exposure, table = Exposure(evidence, design, signal), evidence.table
        self._pulls, self._exposure = exposure.design.pulls, exposure.by_period
        self._so_far = self._pulls if evidence.rules.silence_is_zero else exposure.posted
        self._is_comparable = _comparable_periods(evidence, exposure, signal)
        net = exposure.amount + design.by_period(design.cells.of(excess_of(signal)).amount)
        self._amounts: list[Floats] = [net]
        if signal == LONG and (refunds := Refunds.of(evidence, design, exposure)):
            self._amounts = _after_refunds(net, design.by_period(design.cells.of(REFUND).amount), refunds)

        _, excess, excess_square = table.timing(excess_of(signal)).delay_sums.sum(axis=1)
        moments = exposure.moments
        moments = moments._replace(amount=moments.amount + excess, square=moments.square + excess_square)
        if moments.clusters is not None and excess_of(signal) in table.clusters:
            moments.clusters[1] += table.clusters[excess_of(signal)][1]
        self._size, self._largest = _event_sizes(moments)

    def over(self, periods: Bools | bool = True) -> Gain:
        """The estimate allows for the refunds that are foreseen, and for a side whose rewards are a little slower.

        The intervals also hold if there is no more of either.
        """
        periods = periods & self._is_comparable
        foreseen, *others = ((it * periods).sum(axis=-1) for it in self._amounts)
        exposure, so_far = ((it * periods).sum(axis=-1) for it in (self._exposure, self._so_far))
        counts = (_control(so_far) > 0) & (_treated(so_far) > 0)
        has_begun = (_control(exposure) >= _LEAST_EXPOSURE) & (_treated(exposure) >= _LEAST_EXPOSURE)
        exposure = np.where(has_begun.repeat(2, axis=-1), exposure, so_far * ratio(total(exposure), total(so_far)))
        gain, *alternatives = (self._difference(it, exposure, counts) for it in (foreseen, *others))
        plain = self._difference(others[0] if others else foreseen, so_far, counts)
        gain = gain.spanning(*alternatives)
        due, pulls = (total(_treated(it) * counts) for it in (exposure, so_far))
        per_pull = Band(*(ratio(it, due) for it in gain)).spanning(Band(*(ratio(it, pulls) for it in plain)))
        treated = total(_treated((self._pulls * periods).sum(axis=-1)) * counts)
        return Gain(treated * (due >= _LEAST_EXPOSURE), per_pull, due >= _RIPE * pulls, gain.spanning(plain))

    def _difference(self, amount: Floats, pulls: Floats, counts: Bools) -> Band:
        weights = ratio(_treated(pulls), _control(pulls)) * counts
        control = _gamma_interval(_control(amount), weights, _control(self._size), self._largest)
        return _gamma_interval(_treated(amount), counts * 1.0, _treated(self._size), self._largest).minus(control)


def spans_of(design: Design) -> Iterator[Span]:
    """Of about equal length, from the first pull to the last. Those without pulls are left out."""
    (first, last, _), has_pulls = design.cells.times, design.pulls.sum(axis=(0, 1)) > 0.5
    if has_pulls.any():
        edges = np.linspace(first[has_pulls].min(), last[has_pulls].max(), _SPANS + 1)
        number = edges[1:-1].searchsorted(design.cells.mean_times())
        for periods in (has_pulls & (number == it) for it in np.unique(number[has_pulls])):
            yield Span(float(first[periods].min()), float(last[periods].max()), periods)


def _comparable_periods(evidence: Evidence, exposure: Exposure, signal: int) -> Bools:
    """While one side's rewards have come and the other's have not, the difference is only one of timing.

    A side that has had none shows no delay. As with an arm, it may be slower until its first pulls have closed.
    """
    if not evidence.rules.silence_is_zero:
        return np.ones_like(exposure.design.pulls, bool)
    is_unseen = (_of_side(exposure.moments.amount) == 0) & (exposure.tail.age < evidence.rules.window)
    arrived = np.where((is_unseen & (signal != SHORT))[..., None], 0, exposure.delay.arrived).mT
    sooner, later = (it(_control(arrived), _treated(arrived)) for it in (np.maximum, np.minimum))
    return np.asarray(later >= _ALIKE * sooner).repeat(2, axis=-1).mT


def _after_refunds(gross: Floats, refunded: Floats, refunds: Refunds) -> list[Floats]:
    """With the refunds that are foreseen, with no more than have come, and with the most that may."""
    share = ratio(*(_of_side(it.sum(axis=-1)) for it in (refunded, gross * refunds.arrived)))[..., None]
    tails = (it[..., None] for it in (refunds.tail.factor, refunds.tail.most))
    likely, most = (gross * np.minimum(share * (tail - refunds.arrived), 1) for tail in tails)
    return [np.maximum(gross - refunded - to_come, 0) for to_come in (likely, 0, most)]


def _event_sizes(moments: Moments) -> tuple[Floats, Floats]:
    """For each side, the variance of its total over that total; and the size of one more event.

    The smaller side has often had none of the rare large orders or busy users, so the pooled figure is a floor.
    """
    clusters = None if moments.clusters is None else _of_side(moments.clusters)
    pulls, amount, square = map(_of_side, moments[:3])
    spread = np.maximum(square - ratio(amount**2, pulls), 0) * Moments(pulls, amount, square, clusters).design_effect()
    pooled = ratio(total(spread), total(amount))
    largest = np.where(total(amount) > 0, np.maximum(ratio(total(square), total(amount)), pooled), 1)
    return np.maximum(ratio(spread, amount), pooled), largest


def _gamma_interval(amount: Floats, weights: Floats, size: Floats, largest: Floats) -> Band:
    """For the weighted sum. Its upper end allows for one more event, with the greatest weight."""
    value, variance = total(weights * amount), total(weights**2 * size * amount)
    one_more = weights.max(axis=-1, keepdims=True) * largest
    lower = _gamma_quantile(value, variance, _TAIL)
    return Band(value, lower, _gamma_quantile(value + one_more, variance + one_more**2, 1 - _TAIL))


def _gamma_quantile(mean: Floats, variance: Floats, share: float) -> Floats:
    shape = np.clip(ratio(mean**2, variance), 1e-3, 1e12)
    return np.asarray(gammaincinv(shape, share) / shape * mean)


def _of_side(by_column: Floats) -> Floats:
    """For each column, the sum over its side of all stages."""
    return np.tile(
        np.concatenate([total(_control(by_column)), total(_treated(by_column))], -1), by_column.shape[-1] // 2
    )


def _control(by_column: Floats) -> Floats:
    return by_column[..., ::2]


def _treated(by_column: Floats) -> Floats:
    return by_column[..., 1::2]
