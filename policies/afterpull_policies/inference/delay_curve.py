"""The delay distribution of one run, as people read it."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..evidence.rules import Rules
from ..model.delay import Delay

_DOUBLINGS_SHOWN = 21


@dataclass(frozen=True)
class DelayCurve:
    edges: Floats
    cumulative: Floats  # the share of the events that occur by each edge, among the ages seen so far
    oldest: float

    @classmethod
    def of(cls, delay: Delay, rules: Rules) -> "DelayCurve":
        triangle, edges = delay.triangle, rules.delay_edges[rules.delay_edges <= rules.window]
        cumulative = np.r_[0, delay.shared_curve[0, 0].cumsum()][triangle.upper.searchsorted(edges, side="right")]
        return cls(edges, cumulative, float(delay.until[0] - triangle.time[triangle.is_used.argmax()]))

    def quantile(self, share: float) -> float:
        upper = min(int(self.cumulative.searchsorted(share)), len(self.edges) - 1)
        below, start = (self.cumulative[upper - 1], self.edges[upper - 1]) if upper else (0.0, 0.0)
        return float(np.interp(share, [below, self.cumulative[upper]], [start, self.edges[upper]]))

    def seen(self) -> tuple[Floats, Floats]:
        """The edges and shares up to the oldest pull's age."""
        first = int(self.edges.searchsorted(self.edges[-1] / 2**_DOUBLINGS_SHOWN))
        shown = slice(first, max(int(self.edges.searchsorted(self.oldest)), first) + 1)
        return self.edges[shown], self.cumulative[shown]
