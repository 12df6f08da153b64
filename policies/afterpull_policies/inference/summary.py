"""The posterior as intervals, whatever policy gathered the evidence. All values are on the [0, 1] scale.

An interval rests on the arm's own rewards. The link between arms, which steers the traffic, could be wrong for any one
arm, so it can widen an interval but never narrows one.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio
from ..evidence.rules import Rules
from ..evidence.signals import LONG, SHORT
from ..model.beliefs import Beliefs
from ..model.exposure import Exposure
from ..model.level import Level
from ..model.posterior import DRAWS, Posterior, Worth
from ..model.refunds import Refunds
from ..model.regression import Rates
from ..model.sample import Sample
from ..model.warm_start import warmed
from .band import Band

_MOST_DRAWS, _MOST_ARM_DRAWS = 8 * DRAWS, 400_000
_MAY_BE_CENSORED = 0.05  # a probability
_SLOWER_REACH = 3.0  # an arm that has shown only part of its rewards may earn this many times what the best has


class Estimates(NamedTuple):
    by_signal: dict[int, Band]
    objective: Band

    @classmethod
    def of(cls, by_signal: dict[int, Band], rules: Rules) -> "Estimates":
        objective = by_signal[LONG]
        for signal, weight in rules.weights.items():
            objective = objective.plus(weight, by_signal[signal])
        return cls(by_signal, objective)

    @property
    def short(self) -> Band:
        return self.by_signal[SHORT]

    @property
    def long(self) -> Band:
        return self.by_signal[LONG]


class Summary:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._rng = np.random.default_rng(0)  # the same evidence always reads the same
        repeats = _MOST_ARM_DRAWS // (posterior.kept.size * DRAWS)
        self._draws = min(max(repeats, 1) * DRAWS, _MOST_DRAWS)
        self._worth: Worth = posterior.worth(self._draws, self._rng)

    @cached_property
    def beliefs(self) -> Beliefs:
        """Those that `thompson` decides by, with more draws. They alone know of imported logs."""
        own = self.posterior.beliefs(self._rng, self._draws, self._worth)
        return warmed(self.posterior, own, self._rng, self._draws)

    @cached_property
    def lifetime(self) -> Estimates:
        """As if every arm had met the same conditions: the experiment's average ones."""
        return self.estimates(
            {signal: self.as_seen(signal, rates) for signal, rates in self.posterior.lifetime.items()}
        )

    @cached_property
    def current(self) -> Estimates:
        """Each arm as it is now, under today's conditions."""
        present, design = self.posterior.present, self.posterior.design
        of_short, has_short = present.levels[SHORT].present(design), self.posterior.exposures[SHORT].has_events
        probability, mean, deviation = present.suspected
        # A score test understates a large change, so the estimate moves by its mean and keeps all of it as doubt.
        shift, of_change = ((probability * it).sum(axis=-1) for it in (mean, mean**2 + deviation**2))
        bands = {}
        for signal, rates in present.rates.items():
            level = of_short
            if signal != SHORT:
                beyond = present.levels[signal].present(design, baseline=present.levels[SHORT].factors)
                level = Level(of_short.factor * beyond.factor, of_short.variance * has_short + beyond.variance)
            moved = self.posterior.moved(signal)[..., None]
            factor = level.factor * np.exp((shift * moved).sum(axis=1))
            bands[signal] = self.as_seen(signal, rates).times(
                factor, level.variance + (of_change * moved**2).sum(axis=1)
            )
        return self.estimates(bands)

    def long_per(self, signal: int) -> float | None:
        """The ratio of the long reward to this signal, in the first run."""
        earlier, long = self.posterior.exposures[signal], self.posterior.exposures[LONG]
        weight = long.by_period.sum(axis=-1) * (earlier.plain.size > 0)
        own_sum, long_sum = (float((weight * self.lifetime.by_signal[it].value)[0].sum()) for it in (signal, LONG))
        return long_sum / own_sum if own_sum > 0 and earlier.has_events[0] and long.posted[0].any() else None

    def as_seen(self, signal: int, rates: Rates) -> Band:
        """A rate at the ages that have been seen, before refunds."""
        exposure, audience = self.posterior.exposures[signal], self.posterior.evidence.audience
        variance = rates.level_variance + rates.shared_variance + (audience.variance_of(signal) if audience else 0)
        if self.posterior.evidence.rules.silence_is_zero:
            variance = variance + exposure.delay.shared_variance + exposure.delay.own_variance
        return Band.of(Sample(rates.sample.mean, rates.size / exposure.moments.design_effect())).times(
            np.ones(1), variance
        )

    def of_own(self, signal: int, seen: Band) -> Band:
        """With what is unknown of the arm alone: it may be slower, have refunds, or have lost visitors."""
        posterior, draws = self.posterior, self._worth.by_signal[signal]
        exposure, is_zero = posterior.exposures[signal], posterior.evidence.rules.silence_is_zero
        least, most = if_pending_earn(exposure, 0, is_zero), if_pending_earn(exposure, 1, is_zero)
        if is_zero:
            is_unseen = (exposure.moments.amount == 0) & (exposure.tail.age < posterior.evidence.rules.window)
            is_open = is_unseen & ((draws.censored > _MAY_BE_CENSORED) | (signal != SHORT))
            if_slower = np.minimum(_SLOWER_REACH * seen.value.max(axis=-1, keepdims=True), most.mean)
            seen = seen._replace(upper=np.maximum(seen.upper, if_slower * (draws.censored > _MAY_BE_CENSORED)))
        else:
            is_open = rewards_are_alike(exposure)
            seen = seen._replace(lower=np.where(is_open, np.minimum(least.interval()[0], seen.lower), seen.lower))
        upper = np.where(is_open, np.maximum(most.interval()[1], seen.upper), seen.upper)
        value = seen.value
        if signal != SHORT:
            is_guess = (exposure.by_period.sum(axis=-1) < 1) | (is_zero & (draws.censored > 0.5))
            value = np.where(is_guess, self._believed(signal).clip(seen.lower, upper), value)
        band = Band(value, seen.lower * posterior.kept, upper)
        return band.product(_unrefunded(posterior.refunds)) if signal == LONG and posterior.refunds else band

    def _believed(self, signal: int) -> Floats:
        draws, has_events = self._worth.by_signal, self.posterior.exposures[signal].has_events
        unseen = np.minimum(draws[LONG].pooled, draws[SHORT].pooled) * (signal == LONG)
        return np.asarray(draws[signal].relative.mean(axis=-1) * np.where(has_events, draws[signal].pooled, unseen))

    def estimates(self, seen: dict[int, Band]) -> Estimates:
        """With all that is still to come."""
        bands = {}
        for signal, exposure in self.posterior.exposures.items():
            band = self.of_own(signal, seen[signal])
            ceiling = if_pending_earn(exposure, 1, self.posterior.evidence.rules.silence_is_zero)
            value = np.minimum(band.value * exposure.tail.factor, np.maximum(ceiling.mean, band.value))
            upper = np.minimum(band.upper * exposure.tail.most, np.maximum(ceiling.interval()[1], band.upper))
            bands[signal] = Band(value, band.lower, np.maximum(upper, value))
        return Estimates.of(bands, self.posterior.evidence.rules)


def if_pending_earn(exposure: Exposure, reward: float, silence_is_zero: bool) -> Sample:
    """Each arm's mean, should every open pull that has not had this reward get that much."""
    moments = exposure.moments
    size = moments.pulls + (0 if silence_is_zero else exposure.pending)
    return Sample(ratio(moments.amount + reward * exposure.pending, size).clip(0, 1), size)


def rewards_are_alike(exposure: Exposure) -> Bools:
    """While an arm's posted rewards are all the same, others may just be slower."""
    return np.asarray((exposure.pending > 0.5) & exposure.moments.are_alike)


def _unrefunded(refunds: Refunds) -> Band:
    share = Band.of(refunds.rates.sample).times(np.ones(1), refunds.rates.shared_variance)
    ends = share.value * refunds.tail.factor, share.upper * refunds.tail.most, share.lower
    return Band(*(1 - np.minimum(it, 1) * refunds.has_any for it in ends))
