"""When each arm was pulled, in a size that grows with the logarithm of the experiment's age."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .rules import Rules

RESOLUTION = 6  # a merged cohort spans at most a sixth of its age
LONGEST_STRIDE = 5_000


def stride(pulls: float, arms: int) -> int:
    """How many more pulls make the evidence worth another look: about 2% more, and one an arm."""
    return math.ceil(min(max(pulls / 50, min(pulls / 4, max(arms, 10)), 1), max(LONGEST_STRIDE, 50 * arms)))


@dataclass(frozen=True, slots=True)
class Timeline:
    """Snapshots of two running totals. The pulls between neighbours form an age cohort.

    The sum of pull times gives each cohort its true mean age, however bursty the traffic was.
    """

    times: Floats  # (marks,)
    served: Floats  # (runs, arms, marks)
    served_time: Floats  # (marks,), over all runs and arms

    @classmethod
    def empty(cls, runs: int, arms: int) -> "Timeline":
        return cls(np.zeros(1), np.zeros((runs, arms, 1)), np.zeros(1))

    def is_due(self, now: float, served: Floats, rules: Rules) -> bool:
        runs, arms = served.shape
        marked = self.served[..., -1].sum() / runs
        new = served.sum() / runs - marked
        return bool(new >= stride(marked, arms) or (new > 0 and now - self.times[-1] >= rules.cohort_width))

    def extended(self, now: float, served: Floats, served_time: Floats) -> "Timeline":
        return Timeline(
            np.append(self.times, max(now, self.times[-1])),
            np.concatenate([self.served, served[..., None]], axis=-1),
            np.append(self.served_time, served_time.sum()),
        )

    def thinned(self) -> "Timeline":
        times = self.times.tolist()
        kept = [0]
        for mark in range(1, len(times) - 1):
            following = times[mark + 1]
            if (following - times[kept[-1]]) * RESOLUTION > times[-1] - following:
                kept.append(mark)
        kept.append(len(times) - 1)
        return Timeline(self.times[kept], self.served[..., kept], self.served_time[kept])

    def cohorts(self) -> tuple[Floats, Floats]:
        """Each cohort's mean pull time (cohorts,), and its pulls (runs, arms, cohorts)."""
        # Workers take snapshots of slightly different views, so a difference can dip below 0.
        sizes = np.maximum(np.diff(self.served), 0)
        mean_time = np.diff(self.served_time) / np.maximum(sizes.sum(axis=(0, 1)), 1)
        return np.clip(mean_time, self.times[:-1], self.times[1:]), sizes
