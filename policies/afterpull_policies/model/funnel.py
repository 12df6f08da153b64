"""The order of the signals, and how much of each follows from those before it on the same pull.

Each event is credited to one of the earlier signals that its pull had, or to none:

    P(a path | the event) = P(that path) · (base + Σ share · had the signal / the signal's rate)

That is a mixture, whose shares EM finds from the paths of the events alone. A signal that is no commoner before a
sale than on any other pull gets no share of the sales. The shares weigh the signals into a *surrogate index*.
"""

from collections.abc import Mapping

import numpy as np

from ..arrays import TINY, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.paths import Paths
from ..evidence.signals import LONG, SHORT
from .exposure import Exposure

_DEEPER = 16.0  # a prior: the odds for a signal over the one that leads to it
_ASIDE = 0.05  # and for one that does not follow from the short reward
_PRIOR_EVENTS = 2.0
_ALONE = 0.25  # the chance that one signal predicts the arms better than the index does
_MATTERS = 0.2  # the share of the long reward that follows a signal
_TOLERANCE, _MOST_ITERATIONS = 0.002, 50


class Funnel:
    """Arrays have the shape (runs, signals), in the `order` of the signals, unless they say otherwise."""

    def __init__(self, evidence: Evidence, exposures: Mapping[int, Exposure]) -> None:
        self._rules, self._paths, self._exposures = evidence.rules, evidence.table.paths, exposures
        self.order = [*sorted(exposures.keys() - {LONG}, key=self._lateness), LONG]
        self._has_events = np.hstack([exposures[signal].has_events for signal in self.order])
        runs, count = self._has_events.shape
        self._credits = np.zeros((runs, count, count))  # the events of each signal, by the one that they follow
        self._events = np.zeros((runs, count))
        # The share of each signal that follows another, directly or not. The last axis is the later signal.
        self._descent = np.tile(np.eye(count), (runs, 1, 1))
        for at, signal in enumerate(self.order):
            if at and signal in self._paths:
                self._events[:, at], self._credits[:, :at, at] = self._credited(signal, self.order[:at])
                shares = self._credits[:, :at, at, None] / (self._events[:, at, None, None] + TINY)
                self._descent[:, :at, at] = (self._descent[:, :at, :at] @ shares)[..., 0]

    def following(self, signal: int, later: int = LONG) -> Floats:
        """(runs, 1): the share of the `later` signal that follows from this one."""
        return self._descent[:, self.order.index(signal), self.order.index(later), None]

    def events(self, signal: int) -> Floats:
        """(runs, 1): those whose paths are known."""
        return self._events[:, self.order.index(signal), None]

    def matters(self, signal: int) -> Floats:
        """(runs, 1): 1 if a change in it would move the objective, and otherwise 0."""
        is_weighed = signal in (SHORT, LONG) or signal in self._rules.weights
        return np.asarray(is_weighed | (self.following(signal) > _MATTERS), float)

    def prior(self, signal: int) -> Floats:
        """How likely each earlier signal is to predict this one, before its events say. The deepest is likeliest."""
        at, short = self.order.index(signal), self.order.index(SHORT)
        related = np.maximum(self._descent[:, short], self._descent[:, :, short])
        weight = _DEEPER ** self._descent.sum(axis=1) * (_ASIDE + np.where(self._has_events[:, [short]], related, 1))
        is_wanted = [it not in self._rules.further or not self._rules.further[it].is_unwanted for it in self.order]
        weight = (weight * self._has_events * is_wanted)[:, :at]
        return ratio(weight, total(weight))

    def index(self, signal: int) -> Floats:
        """The weight of each earlier signal in the index for this one. All are 0 while none can be used.

        Events that follow no signal may still go with the short reward from arm to arm, so they count for that.
        """
        at, events = self.order.index(signal), self.events(signal)
        credits = self._credits[:, :at, at]
        of_base = (events - total(credits)) * (np.equal(self.order, SHORT) & self._has_events)[:, :at]
        weight = credits + of_base + self.prior(signal) * _PRIOR_EVENTS / (1 + events)
        return ratio(weight, total(weight))

    def candidates(self, signal: int) -> Floats:
        """A prior for the best predictor across arms: the index, and then each earlier signal alone."""
        at, events = self.order.index(signal), self.events(signal)
        on_the_way = (self._descent[:, :at, at] + _ASIDE) * self._has_events[:, :at]
        shown = np.hstack([np.full_like(events, 1 - _ALONE), _ALONE * ratio(on_the_way, total(on_the_way))])
        unseen = np.hstack([0 * events, self.prior(signal)])
        return ratio(events * shown + _PRIOR_EVENTS * unseen, events + _PRIOR_EVENTS)

    def _lateness(self, signal: int) -> tuple[float, float]:
        """Of signals that come together, the commoner leads to the rarer."""
        exposure = self._exposures[signal]
        if not self._rules.further or not exposure.has_events.any():
            return np.inf, signal
        triangle = exposure.delay.triangle
        events = triangle.by_delay.sum(axis=(0, 1))
        return float(triangle.upper[events.cumsum().searchsorted(events.sum() / 2)]), -events.sum()

    def _credited(self, signal: int, earlier: list[int]) -> tuple[Floats, Floats]:
        """Its events, and how many of them go to each of the `earlier` signals."""
        paths = self._paths[signal]
        events = np.maximum(paths.sums[0].T, 0)[..., None]
        lifts = [self._lift(paths, signal, it) for it in earlier]
        likelihood = np.stack([*lifts, np.ones_like(lifts[0])], axis=-1)  # (runs, paths, causes)
        shares = np.full((len(events), 1, len(earlier) + 1), 1 / (len(earlier) + 1))
        for _ in range(_MOST_ITERATIONS):
            credits = shares * (ratio(events, likelihood @ shares.mT).mT @ likelihood)
            shares, before = ratio(credits, total(credits)), shares
            if np.abs(shares - before).max() < _TOLERANCE:
                break
        return events.sum(axis=(1, 2)), credits[:, 0, :-1]

    def _lift(self, paths: Paths, signal: int, earlier: int) -> Floats:
        """(runs, paths): whether it had the `earlier` signal, over the chance of that on any pull of the same arms."""
        amounts, exposure = self._exposures[signal].moments.amount, self._exposures[earlier]
        rate = ratio(total(amounts * exposure.plain.mean), total(amounts))
        pulls, amount = self._paths.get(earlier, Paths.empty(len(rate))).sums.sum(axis=1)[..., None]
        chance = np.minimum(rate * ratio(pulls, amount), 1)
        return np.where(paths.could_have(earlier), (chance > 0) * paths.had(earlier) / (chance + TINY), chance > 0)
