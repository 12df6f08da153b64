"""The evidence by when and for whom it was gathered, so that arms can be compared under like conditions.

A *period* is the pulls of one step and one run of cohorts. A *stratum* is the pulls that had the same arms on
offer and filled the same slot. A *block* is one stratum in one period. Sums are keyed by the block of the pull,
never of the reward, so a late reward, a refund or a void changes exactly what its pull added.
"""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio
from .rules import Rules
from .totals import Terms, Value

UNTIMED_STEP = 0  # pulls that format 1 stored, which kept neither their propensities' sums nor their rewards' periods
ALL_ARMS, MIXED_OFFERS = 0, 1  # offers with a fixed number; any other is a hash of its arms
NO_SLOT = 0  # a single select; slot n of a slate is n + 1

CLUSTERS = 64

_AGE_PER_SPAN = 4  # merged cohorts span at most a quarter of their age
_LONGEST_MERGE = 40  # doublings
_OFFERS_PER_STEP = 64
_CELLS_PER_STEP = 4_096  # offers × arms


class Blocks(NamedTuple):
    """The keys of some blocks, or of the blocks of some pulls."""

    step: Ints
    cohort: Ints  # the first, where several are merged
    offer: Ints
    slot: Ints

    @classmethod
    def of(cls, rules: Rules, step: Ints, time: Floats, offer: Ints | int, slot: Ints | int) -> "Blocks":
        cohort = np.floor(time / rules.cohort_width).astype(np.int64)
        return cls(*np.broadcast_arrays(step, cohort, offer, slot))


class Sums(NamedTuple):
    """Each has the shape (blocks, runs, arms).

    A pull's weight is 1 over its propensity. Weighted, every arm's pulls stand for the same visitors and moments,
    however the policy moved its traffic within the block.
    """

    pulls: Floats
    time_sum: Floats
    short_count: Floats
    short_sum: Floats
    long_count: Floats
    long_sum: Floats
    weight: Floats
    weight_squares: Floats
    short_weight: Floats
    short_weighted: Floats
    long_weight: Floats
    long_weighted: Floats


class Clusters(NamedTuple):
    """Lifetime sums over the pulls that name a unit, by a hash of it. Each has the shape (clusters, runs, arms)."""

    pulls: Floats
    short_count: Floats
    short_sum: Floats
    long_count: Floats
    long_sum: Floats


class Arrivals(NamedTuple):
    """How rewards have been coming in. Each has the shape (runs,)."""

    short: Floats  # the time of the latest pull that has a short reward
    prompt: Floats  # when the latest long reward occurred, of those that were posted at once
    uploaded: Floats  # the same, of those that were posted later
    upload_time: Floats  # when the latest of those was posted
    upload_count: Floats  # in how many moments, each as long as `Rules.prompt_lag`, they were posted


_FIELD_ROW = {field: row for row, field in enumerate(Sums._fields)}


def offer_of(arms: bytes, personalised: bool = False) -> int:
    """The number of a set of arms, from any bytes that name it. It takes 32 bits, and is odd if contexts were used."""
    if not (arms or personalised):
        return ALL_ARMS
    return max(zlib.crc32(arms), MIXED_OFFERS + 1) & ~1 | personalised


def is_personalised(offer: Ints) -> Bools:
    return np.asarray((offer % 2 == 1) & (offer != MIXED_OFFERS))


def pull_terms(time: Value, weight: Value) -> Terms[Value]:
    return {"pulls": 1.0, "time_sum": time, "weight": weight, "weight_squares": weight * weight}


def reward_terms(kind: str, reward: Value, weight: Value) -> Terms[Value]:
    return {f"{kind}_count": 1.0, f"{kind}_sum": reward, f"{kind}_weight": weight, f"{kind}_weighted": weight * reward}


@dataclass
class Periods:
    """Sums by block, in order of time.

    Old cohorts are merged, but never across steps, so the size grows with the logarithm of the pulls and of the age.
    The result is the same whenever merging is done, and in whatever order rewards come.
    """

    keys: Ints  # (4, blocks): the fields of `Blocks`
    spans: Floats  # (2, blocks): the times of the first and the last pull
    table: Floats  # (fields, blocks, arms, runs)
    arrivals: Arrivals
    merged_at: int = 0  # the cohort
    clusters: Clusters | None = None

    @classmethod
    def empty(cls, runs: int, arms: int) -> "Periods":
        """It has one block, with nothing in it, so that no model needs a case for none."""
        keys, table = np.zeros((len(Blocks._fields), 1), np.int64), np.zeros((len(Sums._fields), 1, arms, runs))
        return cls(keys, np.zeros((2, 1)), table, Arrivals(*np.zeros((len(Arrivals._fields), runs))))

    @property
    def blocks(self) -> Blocks:
        return Blocks(*self.keys)

    @property
    def sums(self) -> Sums:
        return Sums(*self.table.mT)

    def period_starts(self) -> Ints:
        """The first block of each period."""
        return np.flatnonzero(np.diff(self.keys[:2], prepend=-1).any(axis=0))

    def period_at(self, step: Ints, time: Floats, rules: Rules) -> Ints:
        """The period of each of some pulls that have been added."""
        steps, cohorts = self.keys[:2, self.period_starts()]
        pulled = Blocks.of(rules, step.astype(np.int64), time, ALL_ARMS, NO_SLOT)
        found: Ints = (steps << _LONGEST_MERGE | cohorts).searchsorted(
            pulled.step << _LONGEST_MERGE | pulled.cohort, "right"
        )
        return found - 1

    def mean_times(self) -> Floats:
        """When each block was pulled, on average."""
        sums = self.sums
        return np.clip(ratio(sums.time_sum.sum(axis=(1, 2)), sums.pulls.sum(axis=(1, 2))), *self.spans)

    def of_arms(self, arms: Ints) -> "Periods":
        # Sums that a void took back can be left a rounding error below 0.
        clusters = self.clusters and Clusters(*np.maximum(np.take(self.clusters, arms, axis=-1), 0))
        return replace(self, table=np.maximum(self.table.take(arms, axis=2), 0), clusters=clusters)

    def locate(self, blocks: Blocks, time: Floats) -> Ints:
        """The position of each pull's block, which is added if it is new. Earlier positions then no longer hold."""
        keys, of_pull = distinct(np.array(blocks._replace(cohort=_merged(blocks.cohort, self.merged_at))))
        wanted = self._admitted(list(zip(*keys.tolist(), strict=True)))
        positions = self._positions()
        if new := sorted(set(wanted) - positions.keys()):
            self._insert(np.array(new).T)
            positions = self._positions()
        found: Ints = np.array([positions[key] for key in wanted], dtype=np.intp)[of_pull]
        np.minimum.at(self.spans[0], found, time)
        np.maximum.at(self.spans[1], found, time)
        return found

    def add(self, block: Ints, cell: Ints, terms: Mapping[str, Floats | float]) -> None:
        """`cell` is arm · runs + run."""
        _, _, arms, runs = self.table.shape
        flat = block * (arms * runs) + cell
        for field, amount in terms.items():
            np.add.at(self.table[_FIELD_ROW[field]].reshape(-1), flat, amount)

    def absorb(self, other: "Periods") -> None:
        """Add the sums of other pulls of the same arms and runs."""
        block = self.locate(other.blocks, other.spans[0])
        np.maximum.at(self.spans[1], block, other.spans[1])
        for position, sums in zip(block.tolist(), other.table.swapaxes(0, 1), strict=True):
            self.table[:, position] += sums
        self.arrivals = Arrivals(*np.maximum(self.arrivals, other.arrivals))
        if other.clusters:
            self.clusters = Clusters(*np.add(other.clusters, self.clusters or 0))

    def note_long(self, run: Ints, occurred: Floats, lag: Floats, rules: Rules) -> None:
        """Move the watermarks up to long rewards that have just been posted, `lag` after they occurred."""
        uploaded = lag > rules.prompt_lag
        arrivals = self.arrivals
        np.maximum.at(arrivals.prompt, run[~uploaded], occurred[~uploaded])
        if uploaded.any():
            run, occurred, posted = run[uploaded], occurred[uploaded], (occurred + lag)[uploaded]
            moment = (posted // rules.prompt_lag).astype(np.int64)
            is_new = moment > arrivals.upload_time[run] // rules.prompt_lag
            np.add.at(arrivals.upload_count, distinct(np.array([run, moment])[:, is_new])[0][0], 1)
            np.maximum.at(arrivals.uploaded, run, occurred)
            np.maximum.at(arrivals.upload_time, run, posted)

    def merge(self, cohort: int) -> None:
        """Merge what is old enough, now that `cohort` is the present one."""
        if cohort <= self.merged_at:
            return
        self.merged_at = cohort
        keys, into = distinct(np.array(self.blocks._replace(cohort=_merged(self.blocks.cohort, cohort))))
        if keys.shape != self.keys.shape or (into != np.arange(len(into))).any():
            order = into.argsort(kind="stable")
            firsts = np.flatnonzero(np.diff(into[order], prepend=-1))
            table = self.table.take(order[firsts], axis=1)
            for block in np.delete(order, firsts).tolist():
                table[:, into[block]] += self.table[:, block]
            earliest, latest = self.spans[:, order]
            self.spans = np.array([np.minimum.reduceat(earliest, firsts), np.maximum.reduceat(latest, firsts)])
            self.table = table
        self.keys = keys

    def _positions(self) -> dict[tuple[int, ...], int]:
        return {key: position for position, key in enumerate(zip(*self.keys.tolist(), strict=True))}

    def _admitted(self, keys: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Each step tells only its first offers apart. The rest share one number, which bounds the size."""
        if all(offer in (ALL_ARMS, MIXED_OFFERS) for _, _, offer, _ in keys):
            return keys
        most = min(_OFFERS_PER_STEP, _CELLS_PER_STEP // self.table.shape[2])
        known = set(zip(self.blocks.step.tolist(), self.blocks.offer.tolist(), strict=True))
        count = Counter(step for step, _ in known)
        admitted: list[tuple[int, ...]] = []
        for step, cohort, offer, slot in keys:
            if (step, offer) not in known and (offer == ALL_ARMS or count[step] < most):
                known.add((step, offer))
                count[step] += 1
            admitted.append((step, cohort, offer if (step, offer) in known else MIXED_OFFERS, slot))
        return admitted

    def _insert(self, new: Ints) -> None:
        self.keys, position = distinct(np.hstack([self.keys, new]))
        old, (fields, _, arms, runs) = position[: self.table.shape[1]], self.table.shape
        table, spans = np.zeros((fields, len(position), arms, runs)), np.tile([[np.inf], [-np.inf]], len(position))
        table[:, old], spans[:, old] = self.table, self.spans
        self.table, self.spans = table, spans


def _merged(cohort: Ints, present: int) -> Ints:
    """The first cohort of the longest aligned run of 2ⁿ that holds each cohort and is old enough for its length."""
    doublings = np.log2(np.maximum(present - cohort, 1) / _AGE_PER_SPAN).clip(0, _LONGEST_MERGE).astype(np.int64)
    end = ((cohort >> doublings) + 1) << doublings
    doublings = np.maximum(doublings - (present - end < _AGE_PER_SPAN << doublings), 0)
    return cohort >> doublings << doublings


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct columns in order, and each column's position among them. Many times faster than `np.unique`."""
    order = np.lexsort(keys[::-1])
    ordered = keys[:, order]
    is_first = np.diff(ordered, prepend=-1).any(axis=0)
    position = np.empty(len(order), np.intp)
    position[order] = is_first.cumsum() - 1
    return ordered[:, is_first], position
