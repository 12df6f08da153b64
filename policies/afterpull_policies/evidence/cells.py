"""Sums by when and for whom they were gathered, so that arms can be compared under like conditions.

A *period* is the pulls of one step and one run of cohorts. A *stratum* is the pulls that had the same arms on offer
and filled the same slot. A *cell* is one arm in one stratum in one period, and exists only once it has a pull. Sums
are keyed by the cell of the pull, never of the event, so a late reward or a void changes exactly what its pull added.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Grouping, Ints, ratio, sums_by
from .entries import ALL_ARMS, MIXED_OFFERS, Events, Pulls
from .signals import PULL, counts_pulls, pulls_of

_AGE_PER_SPAN = 4  # merged cohorts span at most a quarter of their age
_FEWEST_OFFERS, _MOST_OFFERS, _CELLS_PER_STEP = 8, 64, 4_096  # the last is offers × arms
_COHORT_BITS, _SLOT_BITS, _STRATUM_BITS, _ARM_BITS = 40, 8, 24, 16


class PullSums(NamedTuple):
    """Each has the shape (cells, runs).

    Weighted, every arm's pulls stand for the same visitors and moments, however the policy moved its traffic.
    """

    pulls: Floats
    weight: Floats
    weight_squares: Floats


class EventSums(NamedTuple):
    """One signal's. Each has the shape (cells, runs)."""

    pulls: Floats  # that have had it
    amount: Floats
    weight: Floats
    weighted_amount: Floats


@dataclass
class Cells:
    """Old cohorts are merged, but never across steps, so the size grows with the logarithm of the pulls and of the age.

    The result is the same whenever merging is done, and in whatever order events come.
    """

    arms: int
    periods: Ints  # ascending: each one's step and first cohort
    times: Floats  # (3, periods): of the first pull, of the last, and of all added up
    strata: Ints  # ascending: each one's offer and slot
    keys: Ints  # ascending: each cell's period and stratum, as positions in the above, and its arm
    pull_sums: Floats  # (fields, cells, runs)
    event_sums: dict[int, Floats] = field(default_factory=dict)  # by kind
    merged_at: int = 0  # the cohort from which ages are counted

    @classmethod
    def empty(cls, runs: int, arms: int) -> "Cells":
        """It has one cell, with nothing in it, so that no model needs a case for none."""
        periods, strata, keys = np.zeros((3, 1), np.int64)
        return cls(arms, periods, np.zeros((3, 1)), strata, keys, np.zeros((len(PullSums._fields), 1, runs)))

    @property
    def sums(self) -> PullSums:
        return PullSums(*self.pull_sums)

    def of(self, signal: int) -> EventSums:
        sums = self.event_sums.get(signal)
        return EventSums(*(self._nothing(signal) if sums is None else sums))

    @property
    def period(self) -> Ints:
        return self.keys >> _STRATUM_BITS + _ARM_BITS

    @property
    def stratum(self) -> Ints:
        return self.keys >> _ARM_BITS & _ones(_STRATUM_BITS)

    @property
    def arm(self) -> Ints:
        return self.keys & _ones(_ARM_BITS)

    @property
    def period_steps(self) -> Ints:
        return self.periods >> _COHORT_BITS

    @property
    def period_cohorts(self) -> Ints:
        return self.periods & _ones(_COHORT_BITS)

    @property
    def stratum_offers(self) -> Ints:
        return self.strata >> _SLOT_BITS

    @property
    def stratum_slots(self) -> Ints:
        return self.strata & _ones(_SLOT_BITS)

    def period_pulls(self) -> Floats:
        """Of all runs together."""
        return sums_by(self.period, self.sums.pulls.sum(axis=1), len(self.periods))

    def mean_times(self) -> Floats:
        first, last, summed = self.times
        return np.clip(ratio(summed, self.period_pulls()), first, last)

    def period_at(self, step: Ints, cohort: Ints) -> Ints:
        """The period of each of some pulls that have been added."""
        return np.asarray(self.periods.searchsorted(step.astype(np.int64) << _COHORT_BITS | cohort, "right") - 1)

    def add_pulls(self, kind: int, pulls: Pulls, cohort: Ints, count: Floats | float) -> None:
        period, cell = self.locate(pulls.step, cohort, pulls.offer, pulls.slot, pulls.arm)
        self.widen(period, pulls.time, pulls.time, count * pulls.time * (cell.size // period.size) * (kind == PULL))
        sums = self.pull_sums if kind == PULL else self.writable(kind)
        _add(sums, cell, pulls.run, (count, count * pulls.weight, count * pulls.weight**2))

    def add_events(self, signal: int, pulls: Pulls, cohort: Ints, events: Events) -> None:
        period, cell = self.locate(pulls.step, cohort, pulls.offer, pulls.slot, pulls.arm)
        self.widen(period, pulls.time, pulls.time)
        terms = events.pulls, events.amount, events.pulls * pulls.weight, events.amount * pulls.weight
        _add(self.writable(signal), cell, pulls.run, terms)

    def widen(self, period: Ints, first: Floats, last: Floats, summed: Floats | None = None) -> None:
        """Take these times into the periods' own."""
        np.minimum.at(self.times[0], period, first)
        np.maximum.at(self.times[1], period, last)
        if summed is not None:
            np.add.at(self.times[2], period, summed)

    def writable(self, kind: int) -> Floats:
        if kind not in self.event_sums:
            self.event_sums[kind] = self._nothing(kind)
        return self.event_sums[kind]

    def since(self, signal: int, time: float) -> "Cells":
        """With only the pulls that were made since that signal was added, at about this time."""
        (first, last, _), kind = self.times, pulls_of(signal)
        cells = replace(self, pull_sums=self.event_sums.get(kind, self._nothing(kind)))
        is_cut = (first < time) & (time <= last)
        mean = np.where(is_cut, (time + last) / 2, self.mean_times())
        return replace(cells, times=np.array([np.where(is_cut, time, first), last, mean * cells.period_pulls()]))

    def absorb(self, other: "Cells", arm_of: Ints) -> None:
        """Add the sums of other pulls. `arm_of` gives each of their arms its number here, or -1 to leave it out."""
        arm = arm_of[other.arm]
        kept = np.flatnonzero(arm >= 0)
        theirs, stratum = other.period[kept], other.stratum[kept]
        steps, cohorts = other.period_steps[theirs], other.period_cohorts[theirs]
        period, cell = self.locate(
            steps, cohorts, other.stratum_offers[stratum], other.stratum_slots[stratum], arm[kept]
        )
        first, last, _ = other.times[:, theirs]
        self.widen(period, first, last, other.mean_times()[theirs] * other.sums.pulls[kept].sum(axis=1))
        runs = np.arange(self.pull_sums.shape[-1])
        _add(self.pull_sums, cell[:, None], runs, tuple(other.pull_sums[:, kept]))
        for signal, sums in other.event_sums.items():
            _add(self.writable(signal), cell[:, None], runs, tuple(sums[:, kept]))

    def after_history(self, time: float, pulls: Floats, sums: dict[int, Floats]) -> "Cells":
        """With a new first period, in a step below 0. `pulls` is (arms, runs), and `sums` has its fields by kind."""
        step, arms = min(self.period_steps[0], 0) - 1, np.arange(self.arms)
        at_random = np.array([pulls, 2 * pulls, 4 * pulls])
        by_kind = {}
        for kind in self.event_sums.keys() | sums.keys():
            own = self.event_sums.get(kind, self._nothing(kind))
            by_kind[kind] = np.hstack([sums.get(kind, np.zeros((len(own), *pulls.shape))), own])
        return replace(
            self,
            periods=np.r_[step << _COHORT_BITS, self.periods],
            times=np.hstack([[[time], [time], [time * pulls.sum()]], self.times]),
            keys=np.r_[arms, _key(self.period + 1, self.stratum, self.arm)],
            pull_sums=np.hstack([at_random, self.pull_sums]),
            event_sums=by_kind,
        )

    def merge(self, cohort: int) -> None:
        """Merge what is old enough, now that ages are counted from `cohort`."""
        if cohort <= self.merged_at:
            return
        self.merged_at, count = cohort, len(self.periods)
        self.periods, into = np.unique(self._period_keys(self.period_steps, self.period_cohorts), return_inverse=True)
        if len(self.periods) == count:
            return
        starts = np.flatnonzero(np.diff(into, prepend=-1))
        reducers = np.minimum, np.maximum, np.add
        self.times = np.array([it.reduceat(times, starts) for it, times in zip(reducers, self.times, strict=True)])
        self.keys, cell = np.unique(_key(into[self.period], self.stratum, self.arm), return_inverse=True)
        merging = Grouping(cell, len(self.keys))
        self.pull_sums = np.array([merging.sum(it) for it in self.pull_sums])
        self.event_sums = {
            signal: np.array([merging.sum(it) for it in sums]) for signal, sums in self.event_sums.items()
        }

    def locate(self, step: Ints, cohort: Ints, offer: Ints, slot: Ints, arm: Ints) -> tuple[Ints, Ints]:
        """The positions of some pulls' periods and cells, which are added if new. Earlier positions then don't hold."""
        wanted_strata = self._admitted(step, offer) << _SLOT_BITS | slot
        self.periods, old_periods, period = extended(self.periods, self._period_keys(step, cohort))
        self.strata, old_strata, stratum = extended(self.strata, wanted_strata)
        if len(self.periods) > len(old_periods):
            times = np.tile([[np.inf], [-np.inf], [0]], len(self.periods))
            times[:, old_periods], self.times = self.times, times
        known = _key(old_periods[self.period], old_strata[self.stratum], self.arm)
        self.keys, old, cell = extended(known, _key(period, stratum, arm))
        if len(self.keys) > len(old):
            self.pull_sums = spread(self.pull_sums, old, len(self.keys))
            self.event_sums = {signal: spread(it, old, len(self.keys)) for signal, it in self.event_sums.items()}
        return period, cell

    def _nothing(self, kind: int) -> Floats:
        return np.zeros((len((PullSums if counts_pulls(kind) else EventSums)._fields), *self.pull_sums.shape[1:]))

    def _period_keys(self, step: Ints, cohort: Ints) -> Ints:
        return step << _COHORT_BITS | _merged(cohort, self.merged_at)

    def _admitted(self, step: Ints, offer: Ints) -> Ints:
        """Each step tells only its first offers apart. The rest share one number, which bounds the size."""
        if offer.max(initial=ALL_ARMS) <= MIXED_OFFERS:
            return offer
        pairs = self.period_steps[self.period] << 32 | self.stratum_offers[self.stratum]
        known = np.unique(pairs)
        count = Counter((known >> 32).tolist())
        wanted, position, rows = np.unique(step << 32 | offer, return_inverse=True, return_counts=True)
        is_admitted = np.isin(wanted, known) | (wanted & _ones(32) <= MIXED_OFFERS)
        most = offers_per_step(self.arms)
        count.update(dict.fromkeys((known[known & _ones(32) == MIXED_OFFERS] >> 32).tolist(), most))  # full for good
        new = np.flatnonzero(~is_admitted)[np.argsort(-rows[~is_admitted], kind="stable")]  # the commonest first
        for pair, its_step in zip(new.tolist(), (wanted[new] >> 32).tolist(), strict=True):
            is_admitted[pair] = count[its_step] < most
            count[its_step] += 1
        return np.where(is_admitted[position].reshape(offer.shape), offer, MIXED_OFFERS)


def offers_per_step(arms: int) -> int:
    return min(max(_CELLS_PER_STEP // arms, _FEWEST_OFFERS), _MOST_OFFERS)


def extended(known: Ints, wanted: Ints) -> tuple[Ints, Ints, Ints]:
    """The ascending keys that hold both, and the positions in them of the known ones and of the wanted ones."""
    position = known.searchsorted(wanted)
    is_new = known.take(position, mode="clip") != wanted
    if not is_new.any():
        return known, np.arange(len(known)), position
    keys = np.union1d(known, wanted[is_new])
    return keys, keys.searchsorted(known), keys.searchsorted(wanted)


def spread(sums: Floats, positions: Ints, size: int) -> Floats:
    """With its second axis moved to these positions among `size`, and zeros between them."""
    wider = np.zeros((len(sums), size, *sums.shape[2:]))
    wider[:, positions] = sums
    return wider


def _add(sums: Floats, cell: Ints, run: Ints, terms: tuple[Floats | float, ...]) -> None:
    flat = (cell * sums.shape[-1] + run).ravel()
    for row, term in zip(sums, terms, strict=True):
        np.add.at(row.reshape(-1), flat, np.ravel(term))


def _key(period: Ints, stratum: Ints, arm: Ints) -> Ints:
    return (period << _STRATUM_BITS | stratum) << _ARM_BITS | arm


def _ones(bits: int) -> int:
    return (1 << bits) - 1


def _merged(cohort: Ints, present: int) -> Ints:
    """The first cohort of the longest aligned run of 2ⁿ that holds each cohort and is old enough for its length."""
    if present - cohort.min(initial=present) < 2 * _AGE_PER_SPAN:
        return cohort
    doublings = np.log2(np.maximum(present - cohort, 1) / _AGE_PER_SPAN).clip(0, _COHORT_BITS).astype(np.int64)
    end = ((cohort >> doublings) + 1) << doublings
    doublings = np.maximum(doublings - (present - end < _AGE_PER_SPAN << doublings), 0)
    return cohort >> doublings << doublings
