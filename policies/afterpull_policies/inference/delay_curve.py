"""The delay distribution of one run, as people read it."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..evidence.evidence import Evidence
from ..evidence.rules import BINS_PER_DOUBLING
from ..model.delay import exposure_by_bin, pooled_curve, reach
from ..model.reporting import reported_until


@dataclass(frozen=True)
class DelayCurve:
    edges: Floats
    cumulative: Floats  # the share of long rewards that occur by each edge, among the ages seen so far
    exposed: Floats  # the pulls old enough to have shown each delay
    rewards: float
    oldest: float

    @classmethod
    def of(cls, evidence: Evidence) -> "DelayCurve":
        delays, periods = evidence.over_time()
        counts, exposed = np.maximum(delays.occurred_count, 0), exposure_by_bin(evidence, reach(evidence))
        pulled = periods.mean_times()[periods.sums.pulls[:, 0].any(axis=-1)]
        reported = max(float(stream.until[0]) for stream in reported_until(evidence))
        is_closing = pulled.min(initial=evidence.now) < evidence.now - evidence.rules.open_for
        return cls(
            evidence.rules.delay_edges,
            pooled_curve(exposed, counts)[0, 0].cumsum(),
            exposed[0].sum(axis=0),
            float(counts.sum()),
            float((evidence.now if is_closing else reported) - pulled.min(initial=evidence.now)),
        )

    def quantile(self, share: float) -> float:
        upper = min(int(self.cumulative.searchsorted(share)), len(self.edges) - 1)
        below, start = (self.cumulative[upper - 1], self.edges[upper - 1]) if upper else (0.0, 0.0)
        return float(np.interp(share, [below, self.cumulative[upper]], [start, self.edges[upper]]))

    def share_by(self, delay: float) -> float:
        return float(np.interp(delay, self.edges, self.cumulative))

    def still_to_come(self, window: float) -> tuple[float, float]:
        """Rewards later than any pull is old, relative to those seen: a guess and a bound.

        The guess halves the last doubling of age's share at each further doubling. The bound lets
        rewards go on arriving at that doubling's pace until the window closes.
        """
        if not self.rewards or not 0 < self.oldest < window:
            return 0.0, 0.0
        lately = max(1 - self.share_by(max(self.oldest / 2, self.edges[BINS_PER_DOUBLING])), 0.0)
        generous = lately + 2 * math.sqrt(lately / self.rewards)
        if lately * self.rewards < 0.01:
            return 0.0, 0.0
        return lately * (1 - self.oldest / window), generous * 2 * (window / self.oldest - 1)
