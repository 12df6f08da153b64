"""The one fit and the one posterior, which decisions, stats and warnings all read. docs/model.md explains it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio, total
from ..evidence.entries import NO_SLOT
from ..evidence.evidence import Evidence
from ..evidence.signals import LONG, REWARDS, SHORT
from .beliefs import Beliefs
from .change_odds import KINDS, Noise
from .changes import Suspected, find_changes
from .design import Design
from .exposure import Exposure
from .link import LINES, Draws, draw_rates
from .refunds import Refunds
from .regression import Rates, regress
from .slots import SlotEffects
from .split import kept_share

DRAWS = 512
_PATIENT_CLICKS = 100  # per arm
_NEVER_REPORTED = 0.7  # the most that silence can suggest it, while the long rewards may simply be late


class Worth(NamedTuple):
    """Joint draws of the arms' rates, relative to the pooled ones."""

    by_signal: dict[int, Draws]
    objective: Floats  # (runs, arms, draws), on the rewards' own scale


class Posterior:
    """The same evidence always gives the same posterior. Arrays by arm have the shape (runs, arms)."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        design = self.design = Design(evidence)
        self.exposures = {signal: Exposure(evidence, design, signal) for signal in REWARDS}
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
        noise = Noise(design_effects, audience.variance_over_time() if audience else np.zeros(design.arms))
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

    def worth(self, count: int, rng: np.random.Generator) -> Worth:
        """Each arm as it is now, at the mean level, for the visitors that it has been getting."""
        (short, long), kappa = self.exposures.values(), self.evidence.rules.kappa
        of_short = draw_rates(self.present.rates[SHORT], short.tail.slower, None, count, rng)
        earlier = of_short.relative if short.has_events.all() else of_short.relative * short.has_events[..., None]
        of_long = draw_rates(self.present.rates[LONG], long.tail.slower, earlier, count, rng)
        if not long.has_events.all():
            np.copyto(of_long.relative, earlier, where=self._is_never_reported(count, rng))
        objective = of_long.relative * _single(of_long.pooled * long.tail.factor)
        if self.refunds:
            objective *= _unrefunded(self.refunds, count, rng)
        of_clicks = None
        if kappa:
            of_clicks = (earlier + of_long.feedback) * _single(kappa * of_short.pooled * short.tail.factor)
        _apply_changes(self.present.suspected, objective, of_clicks, rng)
        if of_clicks is not None:
            objective += of_clicks
        if (self.kept < 1).any():
            objective *= _single(self.kept)
        return Worth({SHORT: of_short, LONG: of_long}, objective)

    def beliefs(self, rng: np.random.Generator, count: int = DRAWS, worth: Worth | None = None) -> Beliefs:
        (short, long), evidence = self.exposures.values(), self.evidence
        observed = np.where(total(long.posted.sum(axis=-1)) > 0, *(it.by_period.sum(axis=-1) for it in (long, short)))
        live = np.s_[:, : evidence.live_arms]
        observed = observed[live]
        if not self.has_events:
            return Beliefs(np.zeros((*observed.shape, 1)), observed)
        draws, slot_draws, audience_errors = (worth or self.worth(count, rng)).objective[live], None, None
        if slots := self.slots:
            noise = rng.standard_normal((slots.variance.shape[1], count))
            slot_draws = (slots.log_factor[..., None] + np.sqrt(slots.variance)[..., None] * noise)[:, NO_SLOT + 1 :]
        variance = np.maximum(short.moments.variance_between_users(), long.moments.variance_between_users())
        if evidence.audience:
            variance = variance + np.where(long.has_events, *map(evidence.audience.variance_of, (LONG, SHORT)))
        if variance.any():
            audience_errors = np.exp(
                _single(np.sqrt(variance[live])) * rng.standard_normal(draws.shape[1:], np.float32)
            )
        events = np.maximum(*(it.counts.events.sum(axis=(1, 2)) for it in self.fits.values()))[:, None]
        return Beliefs(draws, observed, events, slot_draws, audience_errors)

    def _is_never_reported(self, count: int, rng: np.random.Generator) -> Bools:
        """(runs, 1, draws): those in which no long reward will ever come, so that the short one is all there is."""
        short, long = self.exposures.values()
        clicks = short.amount.sum(axis=1) / short.moments.typical
        ever, closed = (
            it / (it + _PATIENT_CLICKS * self.design.arms)
            for it in (total(clicks), total(clicks * self.evidence.closed_periods()))
        )
        share = (_NEVER_REPORTED * ever + (1 - _NEVER_REPORTED) * closed) * ~long.has_events
        return np.asarray(np.tile((np.arange(LINES) + rng.random()) / LINES, count // LINES) < share[..., None])


def _unrefunded(refunds: Refunds, count: int, rng: np.random.Generator) -> Floats:
    draws = draw_rates(refunds.rates, np.zeros_like(refunds.tail.slower), None, count, rng)
    likely, most = np.log(refunds.tail.factor[..., None]), np.log(refunds.tail.most[..., None])
    tail = np.exp(np.maximum(likely + (most - likely) / 2 * rng.standard_normal(count), 0).clip(max=20))
    has_refunds = total(refunds.rates.mean)[..., None] > 0
    return np.asarray(1 - np.clip(draws.relative * (draws.pooled[..., None] * tail * has_refunds), 0, 1))


def _apply_changes(suspected: Suspected, long: Floats, short: Floats | None, rng: np.random.Generator) -> None:
    """Give each draw one of the suspected changes, or none."""
    runs, _, count = long.shape
    if not suspected.probability.size:
        return
    ends = suspected.probability.reshape(runs, -1).cumsum(axis=-1, dtype=float)
    spots, noise = (rng.permutation(count) + rng.random()) / count, rng.standard_normal(size=(count,))
    run, draw = np.nonzero(spots < ends[:, -1:])
    # Shifting each run by its number lets one search serve them all.
    flat = (ends + 2 * np.arange(runs)[:, None]).ravel().searchsorted(spots[draw] + 2 * run, side="right")
    change = np.unravel_index(flat, suspected.probability.shape)
    factor = np.exp(suspected.mean[change] + suspected.deviation[change] * noise[draw])
    _, kind, arm, _ = change
    long[run, arm, draw] *= factor
    if short is not None:
        short[run, arm, draw] *= np.where(np.take(KINDS, kind) == SHORT, factor, 1)


def _single(by_arm: Floats) -> Floats:
    """Draws are most of a decision's cost, so they have single precision."""
    return by_arm.astype(np.float32)[..., None]
