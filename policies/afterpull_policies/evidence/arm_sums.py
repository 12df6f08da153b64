"""Exact sums for each arm that has been a candidate, in a size that grows with the arms in use.

A *span* is some consecutive pulls of one arm. Spans are merged as the arm gets more pulls, so it has few, and the
latest are the shortest. An event is added to the span of its pull.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio, sums_by
from .audience import row_of
from .signals import FURTHER, PULL, REWARDS

MOST_ARMS = 150_000
_EVENTS_PER_SPAN = 8.0  # of the commonest signal, in the shortest ones
_FEWEST_PULLS = 16  # in those
_LATER_PER_SPAN = 1.5  # at least this many times a span's pulls have come after its first
_SLACK = 0.9
_ROWS = np.array([row_of(it) if it in (*REWARDS, *FURTHER) else -1 for it in range(FURTHER.stop)])


@dataclass(frozen=True)
class ArmSums:
    """Spans are in order of arm and time. Arrays by signal have the shape (signals, spans)."""

    names: list[str] = field(default_factory=list)
    arm: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    times: Floats = field(default_factory=lambda: np.zeros((3, 0)))  # as in `Cells`
    pulls: Floats = field(default_factory=lambda: np.zeros(0))
    posted: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    amount: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    square: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    expected: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # what features multiply the pulls by, summed

    @property
    def firsts(self) -> Ints:
        """Each arm's first span."""
        return np.flatnonzero(np.diff(self.arm, prepend=-1))

    @property
    def last_pulled(self) -> Floats:
        return np.maximum.reduceat(self.times[1], self.firsts)

    def by_arm(self, by_span: Floats) -> Floats:
        """Adds up along the last axis."""
        return np.add.reduceat(by_span, self.firsts, axis=-1)

    def extents(self) -> tuple[Floats, Floats]:
        """The times over which each span's pulls are taken to be spread evenly."""
        first, last, summed = self.times
        mean = np.clip(ratio(summed, self.pulls), first, last)
        reach = np.minimum(mean - first, last - mean)
        return mean - reach, mean + reach

    def adding(self, rows: np.ndarray, arms: Sequence[str], expected: Floats) -> "ArmSums":
        """With these examples. `arms` has the arm of each of their requests, and `expected` is (signals, rows)."""
        joined, is_span = self.joined(rows, arms, expected)
        return joined._merged(is_span) if is_span.any() else self

    def joined(self, rows: np.ndarray, arms: Sequence[str], expected: Floats) -> tuple["ArmSums", Bools]:
        """As `adding`, but each example is an entry at the end. Also marks the entries that are spans or new pulls."""
        number = dict(zip(self.names, range(len(self.names)), strict=True))
        arm = np.array([number.setdefault(it, len(number)) for it in arms], np.int64)[rows["context"]]
        count, time, is_pull = rows["count"].astype(float), rows["time"], rows["kind"] == PULL
        posted = count * (_ROWS[rows["kind"]] == np.arange(len(expected))[:, None])
        new = posted, posted * rows["amount"], posted * rows["amount"] ** 2, expected
        old = self.with_signals(len(expected))._by_signal
        joined = ArmSums(
            list(number),
            np.r_[self.arm, arm],
            np.hstack([self.times, [time, time, time * count * is_pull]]),
            np.r_[self.pulls, count * is_pull],
            *map(np.hstack, zip(old, new, strict=True)),
        )
        is_span = np.r_[np.ones(len(self.arm), bool), is_pull & (count > 0)]
        since = np.full(len(joined.names), np.inf)
        np.minimum.at(since, joined.arm[is_span], joined.times[0, is_span])
        if (is_known := joined.times[0] >= since[joined.arm]).all():
            return joined, is_span
        return joined._at(np.flatnonzero(is_known)), is_span[is_known]  # earlier pulls were forgotten with their arms

    def after(self, earlier: "ArmSums") -> "ArmSums":
        """With those spans too, which all came before these."""
        number = {name: at for at, name in enumerate(dict.fromkeys([*self.names, *earlier.names]))}
        arm = np.r_[np.array([number[it] for it in earlier.names], np.int64)[earlier.arm], self.arm]
        signals = max(len(self.posted), len(earlier.posted))
        fields = ((it.times, it.pulls, *it.with_signals(signals)._by_signal) for it in (earlier, self))
        return ArmSums(list(number), arm, *map(np.hstack, zip(*fields, strict=True)))._at(arm.argsort(kind="stable"))

    def since(self, time: float) -> "ArmSums":
        return self._at(np.flatnonzero(self.times[0] >= time))

    def without_idle(self, idle_since: float, stays: Bools) -> "ArmSums":
        """Past `MOST_ARMS`, the longest idle go too. Those that `stays` marks go last."""
        last = self.last_pulled
        is_kept = (last >= idle_since) | stays
        if is_kept.sum() > MOST_ARMS:
            is_spared = stays & (stays[::-1].cumsum()[::-1] <= MOST_ARMS // 2)
            is_kept[np.lexsort([last, is_spared, is_kept])[: -round(MOST_ARMS * _SLACK)]] = False
        return self if is_kept.all() else self._at(np.flatnonzero(is_kept[self.arm]))

    @property
    def _by_signal(self) -> tuple[Floats, ...]:
        return self.posted, self.amount, self.square, self.expected

    def _at(self, spans: Ints) -> "ArmSums":
        """Arms that have none of them are dropped."""
        has_span = np.bincount(self.arm[spans], minlength=len(self.names)) > 0
        names, arm = list(compress(self.names, has_span.tolist())), (has_span.cumsum() - 1)[self.arm[spans]]
        return ArmSums(names, arm, *(it[..., spans] for it in (self.times, self.pulls, *self._by_signal)))

    def _merged(self, is_span: Bools) -> "ArmSums":
        """The other entries are events, and pulls that are taken back. Each joins the span before it."""
        order = np.lexsort([~is_span, self.times[0], self.arm])
        sums = self._at(order)
        spans = np.flatnonzero(is_span[order] & ~sums._lies_in_earlier())
        arm, first, pulls = sums.arm[spans], sums.times[0, spans], sums.pulls[spans]
        events = ratio(sums.amount.sum(axis=1) ** 2, sums.square.sum(axis=1)).max()
        unit = 2 ** np.ceil(np.log2(max(_EVENTS_PER_SPAN * (pulls.sum() + 1) / (events + 1), _FEWEST_PULLS)))
        by_arm = sums_by(arm, pulls)
        before = pulls.cumsum() - pulls - (by_arm.cumsum() - by_arm)[arm]
        size = unit * 2 ** np.floor(np.log2(np.maximum((by_arm[arm] - before) / unit / _LATER_PER_SPAN, 1)))
        # Pulls of one instant stay together, since an event could not tell which of them it follows.
        is_apart = (np.diff(before // size * size, prepend=-1) != 0) & (np.diff(first, prepend=-np.inf) != 0)
        starts = spans[is_apart | (np.diff(arm, prepend=-1) != 0)]
        reducers = np.minimum, np.maximum, np.add
        times = np.array([it.reduceat(times, starts) for it, times in zip(reducers, sums.times, strict=True)])
        added = (np.add.reduceat(it, starts, axis=-1).clip(0) for it in (sums.pulls, *sums._by_signal))
        return ArmSums(sums.names, sums.arm[starts], times, *added)

    def _lies_in_earlier(self) -> Bools:
        """A pull may come after later ones. If it started a span within another, it would get that one's events."""
        (first, last, _), entry = self.times, np.arange(len(self.arm))
        earlier = np.r_[0, np.maximum.accumulate(entry * (last > first))[:-1]]
        return np.asarray((earlier < entry) & (self.arm[earlier] == self.arm) & (first <= last[earlier]))

    def with_signals(self, signals: int) -> "ArmSums":
        """With zeros for those that have been added since."""
        if not (missing := signals - len(self.posted)):
            return self
        padded = (np.pad(it, [(0, missing), (0, 0)]) for it in self._by_signal)
        return ArmSums(self.names, self.arm, self.times, self.pulls, *padded)

    def rescaled(self, factors: Floats) -> "ArmSums":
        """`factors` (signals, arms) multiply what the features expect."""
        return replace(self, expected=self.expected * factors[:, self.arm])
