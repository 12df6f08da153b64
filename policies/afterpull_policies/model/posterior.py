"""The one fit and the one posterior, which decisions, stats and warnings all read. docs/model.md explains it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio, search_rows, total
from ..evidence.entries import NO_SLOT
from ..evidence.evidence import Evidence
from ..evidence.signals import LONG, REWARDS, SHORT
from .beliefs import Beliefs
from .change_odds import Noise
from .changes import Suspected, find_changes
from .design import Design
from .exposure import Exposure
from .funnel import Funnel
from .link import LINES, Draws, draw_rates
from .refunds import Refunds
from .regression import Rates, regress
from .slots import SlotEffects
from .split import kept_share
from .surrogate import draw_index

DRAWS = 512
_PATIENT_EVENTS = 100  # of the earlier signals, per arm
_NEVER_REPORTED = 0.7  # the most that silence can suggest it, while the long rewards may simply be late


class Worth(NamedTuple):
    """Joint draws of the arms' rates, relative to the pooled ones."""

    by_signal: dict[int, Draws]
    gains: Floats  # (runs, arms, draws), on the objective's scale
    costs: Floats | None  # the same, of the signals whose value is below 0


class Posterior:
    """The same evidence always gives the same posterior. Arrays by arm have the shape (runs, arms)."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        design = self.design = Design(evidence)
        self.exposures = {signal: Exposure(evidence, design, signal) for signal in evidence.rules.names}
        self.funnel = Funnel(evidence, self.exposures)
        self.refunds = Refunds.of(evidence, design, self.exposures[LONG])
        audience, is_mixed = evidence.audience, design.is_mixed[design.cell_block]
        counts = {
            signal: it.counts(
                self.in_sums(signal) * (audience.by_cell(signal, design.cells, is_mixed) if audience else 1)
            )
            for signal, it in self.exposures.items()
        }
        priors = {signal: design.level_priors(it.traffic) for signal, it in counts.items()}
        self.fits = {signal: regress(it, priors[signal]) for signal, it in counts.items()}
        design_effects = {signal: it.moments.design_effect() for signal, it in self.exposures.items()}
        over_time = audience.variance_over_time() if audience else np.zeros(design.arms)
        noise = Noise(
            design_effects, over_time, {signal: self.funnel.matters(signal) for signal in self.fits}, design.took_turns
        )
        self.present = find_changes(self.fits, design, priors, noise)
        self.kept = kept_share(evidence, design)

    def in_sums(self, signal: int) -> Floats | float:
        """By cell, as `Refunds.in_sums`."""
        return self.design.by_cell(self.refunds.in_sums) if self.refunds and signal == LONG else 1.0

    @cached_property
    def lifetime(self) -> dict[int, Rates]:
        """With no regard to changes."""
        return {signal: fit.rates(self.design.arms) for signal, fit in self.fits.items()}

    def plain(self, signal: int) -> Rates:
        """With no regard to conditions either."""
        exposure, rates = self.exposures[signal], self.lifetime[signal]
        due = self.design.by_period(exposure.by_cell * self.in_sums(signal)).sum(axis=-1)
        return Rates(
            ratio(exposure.moments.amount, due), exposure.plain.size, 0 * rates.level_errors, rates.shared_variance
        )

    @cached_property
    def slots(self) -> SlotEffects | None:
        """None if there has been no slate. A slot is taken to scale all rewards alike, so the commonest measures it."""
        if (self.design.stratum_slots == NO_SLOT).all():
            return None
        return SlotEffects.of(
            max((it.counts for it in self.fits.values()), key=lambda it: it.events.sum()), self.design
        )

    @property
    def has_events(self) -> bool:
        return any(it.has_events.any() for it in self.exposures.values())

    def moved(self, signal: int) -> Floats:
        """(runs, kinds): how far a change of each kind moves this signal, from 0 to 1.

        One of the first kind is tested on the short and the long reward together, so it moves both in full.
        """
        by_kind = [self.funnel.following(kind, signal) for kind in self.fits]
        return np.hstack([np.ones_like(by_kind[0]), *by_kind[1:]] if signal == LONG else by_kind)

    def worth(self, count: int, rng: np.random.Generator) -> Worth:
        """Each arm as it is now, at the mean level, for the visitors that it has been getting."""
        draws: dict[int, Draws] = {}
        for signal in self.funnel.order:
            rates, slower = self.present.rates[signal], self.exposures[signal].tail.slower
            index = draw_index(self.funnel, signal, rates, slower, draws, rng)
            draws[signal] = draw_rates(rates, slower, index, count, rng)
        if index is not None and not self.exposures[LONG].has_events.all():
            np.copyto(draws[LONG].relative, index, where=self._is_never_reported(count, rng))
        weights = self.evidence.rules.objective
        terms = {signal: self._term(signal, draws, weight) for signal, weight in weights.items()}
        if self.refunds:
            terms[LONG] *= _unrefunded(self.refunds, count, rng)
        _apply_changes(self.present.suspected, [(term, self.moved(signal)) for signal, term in terms.items()], rng)
        gains, costs = terms.pop(LONG), [-terms.pop(signal) for signal in weights if weights[signal] < 0]
        for term in terms.values():
            gains += term
        if (self.kept < 1).any():
            gains *= _single(self.kept)
        return Worth(draws, gains, np.sum(costs, axis=0) if costs else None)

    def beliefs(self, rng: np.random.Generator, count: int = DRAWS, worth: Worth | None = None) -> Beliefs:
        long, evidence, live = self.exposures[LONG], self.evidence, np.s_[:, : self.evidence.live_arms]
        earlier = np.max([self.exposures[it].by_period.sum(axis=-1) for it in self.funnel.order[:-1]], axis=0)
        observed = np.where(total(long.posted.sum(axis=-1)) > 0, long.by_period.sum(axis=-1), earlier)[live]
        if not self.has_events:
            return Beliefs(np.zeros((*observed.shape, 1)), observed)
        (_, gains, costs), slot_draws, audience_errors = worth or self.worth(count, rng), None, None
        if slots := self.slots:
            noise = rng.standard_normal((slots.variance.shape[1], count))
            slot_draws = (slots.log_factor[..., None] + np.sqrt(slots.variance)[..., None] * noise)[:, NO_SLOT + 1 :]
        variance = np.max(
            [
                it.moments.variance_between_users() * self.funnel.matters(signal)
                for signal, it in self.exposures.items()
            ],
            axis=0,
        )
        if evidence.audience:
            variance = variance + np.where(long.has_events, *map(evidence.audience.variance_of, (LONG, SHORT)))
        if variance.any():
            errors = rng.standard_normal(gains[live].shape[1:], np.float32)
            audience_errors = np.exp(_single(np.sqrt(variance[live])) * errors)
        events = np.max([it.counts.events.sum(axis=(1, 2)) for it in self.fits.values()], axis=0)[:, None]
        return Beliefs(
            gains[live], observed, events, slot_draws, audience_errors, None if costs is None else costs[live]
        )

    def _term(self, signal: int, draws: dict[int, Draws], weight: float) -> Floats:
        """What a signal adds to the objective."""
        exposure, relative = self.exposures[signal], draws[signal].relative
        if signal != LONG:
            relative = relative * exposure.has_events[..., None]
        if signal == SHORT and len(draws) == len(REWARDS):  # so it is the whole of the long reward's index
            relative += draws[LONG].feedback
        return relative * _single(weight * draws[signal].pooled * exposure.tail.factor)

    def _is_never_reported(self, count: int, rng: np.random.Generator) -> Bools:
        """(runs, 1, draws): those in which no long reward will ever come, so that the earlier ones are all there is."""
        earlier = (self.exposures[signal] for signal in self.funnel.order[:-1])
        events = np.sum([it.amount.sum(axis=1) / it.moments.typical for it in earlier], axis=0)
        ever, closed = (
            it / (it + _PATIENT_EVENTS * self.design.arms)
            for it in (total(events), total(events * self.evidence.closed_periods()))
        )
        share = (_NEVER_REPORTED * ever + (1 - _NEVER_REPORTED) * closed) * ~self.exposures[LONG].has_events
        return np.asarray(np.tile((np.arange(LINES) + rng.random()) / LINES, count // LINES) < share[..., None])


def _unrefunded(refunds: Refunds, count: int, rng: np.random.Generator) -> Floats:
    draws = draw_rates(refunds.rates, np.zeros_like(refunds.tail.slower), None, count, rng)
    likely, most = np.log(refunds.tail.factor[..., None]), np.log(refunds.tail.most[..., None])
    tail = np.exp(np.maximum(likely + (most - likely) / 2 * rng.standard_normal(count), 0).clip(max=20))
    return np.asarray(1 - np.clip(draws.relative * tail * (draws.pooled * refunds.has_any)[..., None], 0, 1))


def _apply_changes(suspected: Suspected, terms: list[tuple[Floats, Floats]], rng: np.random.Generator) -> None:
    """Give each draw one of the suspected changes, or none. Each term has its draws, and `Posterior.moved`."""
    runs, _, count = terms[0][0].shape
    if not suspected.probability.size:
        return
    ends = suspected.probability.reshape(runs, -1).cumsum(axis=-1, dtype=float)
    spots, noise = (rng.permutation(count) + rng.random()) / count, rng.standard_normal(size=(count,))
    run, draw = np.nonzero(spots < ends[:, -1:])
    change = run, *np.unravel_index(search_rows(ends, run, spots[draw]), suspected.probability.shape[1:])
    growth = np.expm1(suspected.mean[change] + suspected.deviation[change] * noise[draw])
    _, kind, arm, _ = change
    for draws, moved in terms:
        draws[run, arm, draw] *= 1 + moved[run, kind] * growth


def _single(by_arm: Floats) -> Floats:
    """Draws are most of a decision's cost, so they have single precision."""
    return by_arm.astype(np.float32)[..., None]
