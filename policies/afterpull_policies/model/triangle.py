"""One signal's events by period and by delay: the margins of what insurers call the run-off triangle."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import TINY, Bools, Floats
from ..evidence.evidence import Evidence
from .reporting import Stream

_INSTANT = 1e-6  # the least width of a period


class Triangle(NamedTuple):
    by_delay: Floats  # (runs, arms, bins): events
    by_period: Floats  # (runs, arms, periods): the same events
    pulls: Floats  # (runs, arms, periods): or whatever else the events follow
    lower: Floats  # (bins,): their edges
    upper: Floats
    time: Floats  # (periods,): the mean time of the pulls
    width: Floats  # they are taken to be spread evenly over this long
    is_final: Bools  # no more events can come
    is_used: Bools  # it has pulls
    horizon: float  # the longest delay that is allowed
    since: float = 0.0  # events before this time were not recorded

    @classmethod
    def of(
        cls, evidence: Evidence, signal: int, by_delay: Floats, by_period: Floats, pulls: Floats, horizon: float
    ) -> "Triangle":
        """`by_delay` is shaped as in `DelaySums`."""
        cells, edges, bins = evidence.table.cells, evidence.rules.delay_edges, evidence.table.timing(signal).bins
        time, (first, last, _) = cells.mean_times(), cells.times
        return cls(
            by_delay=np.maximum(by_delay.transpose(1, 2, 0), 0),
            by_period=by_period,
            pulls=pulls,
            lower=edges[np.maximum(bins - 1, 0)],
            upper=edges[bins],
            time=time,
            width=np.maximum(2 * np.minimum(time - first, last - time), _INSTANT),
            is_final=evidence.closed_periods() & (horizon <= evidence.rules.window),
            is_used=pulls.sum(axis=(0, 1)) > 1e-9,
            horizon=horizon,
        )

    def older(self, until: Floats, place: float | None = None) -> Floats:
        """(runs or 1, periods, bins): the share of each period's pulls that were older than each delay, at `until`.

        A bin's delays are taken to be spread evenly, or else to be all at `place`: 0 is its start, and 1 its end.
        """
        spread = self.upper - self.lower
        delay = np.maximum(self.lower + spread * (0.5 if place is None else place), 0)
        width = self.width[:, None] + (spread if place is None else 0)
        share = (until[:, None] - self.time + _INSTANT / 2)[..., None] - delay
        share /= width
        share += 0.5
        return np.asarray(share.clip(0, 1, out=share))

    def made_by(self, time: Floats) -> Floats:
        """(runs, 1, periods): the share of each period's pulls that had been made by then, or is final."""
        return np.maximum(self.older(time, place=0)[:, None, :, 0], self.is_final)

    def reach(self, streams: Sequence[Stream], place: float | None = None) -> Floats:
        """As `older`, for the events that have been reported, and relative to the oldest pulls.

        So a delay curve covers the ages that have been seen. What may come later is the tail.
        """
        reached = np.asarray(sum(share[:, None, None] * self.older(until, place) for share, until in streams))
        reached[:, self.is_final] = 1
        oldest = reached[:, self.is_used.argmax(), None] + TINY
        reached[:, self.is_used.argmax()] += TINY
        reached = np.minimum(reached / oldest, 1)
        return np.asarray(np.maximum(reached - self.unrecorded(place), _INSTANT) if self.since else reached)

    def unrecorded(self, place: float | None = None) -> Floats:
        return self.older(np.array([self.since]), place) * bool(self.since)
