"""Whether one arm has won, by a test that may be looked at after every pull.

Two arms are compared within each stratum of each step, on pulls weighted by their propensities, and the differences
are pooled. Nothing that all arms share can then pass for a difference, however traffic moved between them. The model
proposes the leader, says when an arm changed, and bounds what is still to come. It never helps an arm to win.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio
from ..evidence.cells import EventSums, PullSums
from ..evidence.entries import MIXED_OFFERS
from ..evidence.signals import LONG
from ..model.boundary import mixture_boundary
from ..model.posterior import Posterior
from .comparisons import Comparisons, Means
from .diagnosis import has_lost_visitors, notable_changes
from .summary import if_pending_earn, rewards_are_alike

ERROR_RATE = 0.05
_TIGHTEST_AT = 10.0  # the mixture's scale, in rewards
_FAR_OUT = 2.0  # sigmas
_ORDINARY_SCATTER = 1.3  # differences may vary this much more than chance before that widens the boundary


class Verdict(NamedTuple):
    """Arrays with an entry per run."""

    leader: Ints
    unbeaten: Bools  # (runs, live arms): those in the contest that the leader has yet to beat
    decided: Bools
    since: Ints  # the first epoch that was looked at; above 0 if an arm has changed


def judge(posterior: Posterior, is_stopped: Bools | None = None) -> Verdict:
    """The leader at its worst must beat each other arm at its best, since the latest change in either.

    `is_stopped` marks the live arms that a guardrail has taken out of the contest.
    """
    live, weights = np.s_[:, : posterior.evidence.live_arms], {LONG: 1.0} | posterior.evidence.rules.weights
    unrefunded = 1 - posterior.refunds.rates.mean if posterior.refunds else 1
    surely = np.zeros_like(posterior.kept)
    for signal, weight in weights.items():
        rates = posterior.present.rates[signal]
        worst = rates.sample.interval()[weight < 0] * np.maximum(rates.mean, 1)
        surely += weight * worst * (unrefunded if signal == LONG else 1)
    is_out = np.zeros(surely[live].shape, bool) | (False if is_stopped is None else is_stopped)
    leader = np.where(is_out, -np.inf, surely[live]).argmax(axis=-1)
    runs, changed = np.arange(len(leader)), notable_changes(posterior).epoch
    since = np.maximum(changed, changed[runs, leader, None])

    margin = np.where(is_out, np.inf, _Contest(posterior, leader, since).margins()[live])
    margin[runs, leader] = np.inf
    is_fair = ~(has_lost_visitors(posterior.kept)[live] & ~is_out).any(axis=-1)
    decided = (margin.min(axis=-1) > 0) & ((~is_out).sum(axis=-1) > 1) & is_fair
    return Verdict(leader, ~(margin > 0), decided, (since[live] * ~is_out).max(axis=-1))


class _Contest:
    def __init__(self, posterior: Posterior, leader: Ints, since: Ints) -> None:
        self._posterior, self._leader, self._cells = posterior, leader, posterior.design.cells
        parts = self._parts = Comparisons(self._cells)
        self._is_leader = parts.arm[:, None] == leader
        # The step in which an arm changed holds pulls from both sides of the change, so it is left out too.
        left_out = np.where(since > 0, self._cells.period_steps[posterior.design.epoch_starts[since]], -1)
        self._counts = (parts.step[:, None] > left_out.T[parts.arm]) & (parts.offer != MIXED_OFFERS)[:, None]

    def margins(self) -> Floats:
        """(runs, arms): how far the leader's objective is sure to be above each arm's."""
        posterior, ones = self._posterior, np.ones_like(self._posterior.kept)
        margin = np.min([self._margin(LONG, worst, best) for worst, best in self._unrefunded()], axis=0)
        for signal, weight in posterior.evidence.rules.weights.items():
            margin += abs(weight) * self._margin(signal, ones, ones, is_cost=weight < 0)
        return np.asarray(margin)

    def _unrefunded(self) -> list[tuple[Floats, Floats]]:
        """The least and the most of each arm's orders that stay, if no later refunds come and if the most do."""
        if (refunds := self._posterior.refunds) is None:
            return [(np.ones_like(self._posterior.kept),) * 2]
        lower, upper = (it * refunds.has_any for it in refunds.rates.sample.interval(z=1))
        return [(1 - np.minimum(upper * tail, 1), 1 - np.minimum(lower * tail, 1)) for tail in (1, refunds.tail.most)]

    def _margin(self, signal: int, worst: Floats, best: Floats, is_cost: bool = False) -> Floats:
        """In one signal, whose amounts count as the share `worst` for the leader and as `best` for the others."""
        posterior, parts = self._posterior, self._parts
        exposure, lead = posterior.exposures[signal], partial(self._lead, signal, -1 if is_cost else 1)
        share = np.where(
            self._is_leader, *(it.T[parts.arm] for it in (worst * (1 if is_cost else posterior.kept), best))
        )
        pulls, events = self._sums(signal)
        amount = events.weighted_amount * share
        if not posterior.evidence.rules.silence_is_zero:
            # The rewards to come may be unlike those so far. That can count against the leader, never for it.
            plain, is_alike = ratio(exposure.moments.amount, exposure.moments.pulls), rewards_are_alike(exposure)
            least, most = (
                np.where(is_alike, if_pending_earn(exposure, it, False).mean, exposure.plain.mean) for it in (0, 1)
            )
            low, high = least - plain, most - plain
            bias = low - self._of_leader(high) if is_cost else self._of_leader(low) - high
            return lead(parts.means(pulls, amount, events.weight)) + np.minimum(bias, 0)

        # Use closed pulls alone, or all pulls with what is still to come turning out against the leader.
        closed_pulls, closed = self._sums(signal, posterior.evidence.closed_periods()[self._cells.period, None])
        to_come = (pulls.weight - closed_pulls.weight) - (events.weight - closed.weight)
        if signal != LONG:
            arrived = ratio(parts.of_cells.sum(exposure.by_cell), pulls.pulls)
            forecast = amount * (ratio(exposure.tail.most.T, arrived) - 1)
            to_come = np.where((exposure.tail.slower > 0.01).T[parts.arm], to_come, np.minimum(to_come, forecast))
        final = parts.means(closed_pulls, closed.weighted_amount * share, closed_pulls.weight)
        extreme = parts.means(pulls, amount + to_come * (self._is_leader == is_cost), pulls.weight)
        return np.maximum(lead(final), lead(extreme))

    def _sums(self, signal: int, counted: Bools | bool = True) -> tuple[PullSums, EventSums]:
        events, adding = self._cells.of(signal), self._parts.of_cells
        events = events._replace(weighted_amount=events.weighted_amount / self._posterior.in_sums(signal))
        pulls = PullSums(*(adding.sum(it * counted) for it in self._posterior.exposures[signal].design.cells.sums))
        return pulls, EventSums(*(adding.sum(it * counted) for it in events))

    def _lead(self, signal: int, sign: int, means: Means) -> Floats:
        """The lower end of a Mantel-Haenszel difference between the leader and each arm, times `sign`.

        The error rate is split among the arms that could win, each of which can err on one side only.
        """
        parts, moments = self._parts, self._posterior.exposures[signal].moments
        mine = Means(*(parts.of_all_arms(it * self._is_leader) for it in means))
        both = mine.size + means.size
        weight, difference = ratio(mine.size * means.size, both) * self._counts, sign * (mine.mean - means.mean)
        shared = np.clip(
            ratio(mine.size * mine.mean + means.size * means.mean, both), 0, 1
        )  # what equal arms would have
        unit = np.maximum(moments.dispersion(), self._of_leader(moments.dispersion())).T
        inflation = (unit * moments.design_effect(self._leader).T)[parts.arm]
        per_pull = shared * (1 - shared) * both / np.maximum(both - 1, 1) * inflation
        variances, weights = weight**2 * (mine.noise + means.noise) * per_pull, parts.by_arm.sum(weight)
        pooled = ratio(parts.by_arm.sum(weight * difference), weights)
        # One far-out step, as when rates jump under a policy that plays arms in long runs, must not decide alone.
        residuals = weight * (difference - pooled[parts.arm])
        outlying = parts.by_arm.sum(np.maximum(residuals - _FAR_OUT * np.sqrt(variances) - unit[parts.arm], 0))
        variance = np.maximum(parts.by_arm.sum(variances), parts.by_arm.sum(residuals**2) / _ORDINARY_SCATTER)
        boundary = mixture_boundary(variance, _TIGHTEST_AT * unit**2, ERROR_RATE / max(len(unit), 2))
        return np.maximum(pooled - ratio(boundary + outlying, weights), -1).T

    def _of_leader(self, by_arm: Floats) -> Floats:
        return np.take_along_axis(by_arm, self._leader[:, None], axis=-1)
