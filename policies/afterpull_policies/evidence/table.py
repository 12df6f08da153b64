"""The table of evidence: all that the model is fitted to. The service and the offline tools fill it with this code."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Floats, Ints
from .cells import Cells
from .entries import CLUSTERS, Events, Pulls
from .paths import Paths
from .rules import Rules
from .signals import PULL, pulls_of
from .timing import Timing


@dataclass
class Table:
    cells: Cells
    timings: dict[int, Timing] = field(default_factory=dict)  # by signal
    # By signal: the count and the amount, over the pulls that name a unit. Shaped (2, clusters, runs, arms).
    clusters: dict[int, Floats] = field(default_factory=dict)
    paths: dict[int, Paths] = field(default_factory=dict)  # by signal
    refunds_since: float = 0.0  # earlier ones are no signal: format 2 took them off the long rewards

    @classmethod
    def empty(cls, runs: int, arms: int) -> "Table":
        return cls(Cells.empty(runs, arms))

    @property
    def shape(self) -> tuple[int, int]:
        """Runs and arms."""
        return self.cells.pull_sums.shape[-1], self.cells.arms

    def timing(self, signal: int) -> Timing:
        return self.timings.get(signal) or Timing.empty(*self.shape)

    def add_pulls(self, pulls: Pulls, rules: Rules, count: Floats | float = 1.0, kind: int = PULL) -> None:
        self.cells.add_pulls(kind, pulls, _cohorts(pulls, rules), count)
        self._add_to_clusters(kind, pulls, count, count)

    def add_events(self, signal: int, pulls: Pulls, events: Events, rules: Rules) -> None:
        self.cells.add_events(signal, pulls, _cohorts(pulls, rules), events)
        self.timings.setdefault(signal, self.timing(signal)).add(pulls, events, rules)
        self._add_to_clusters(signal, pulls, events.pulls, events.amount)
        if events.path is not None and events.path.any():
            self._paths_of(signal).add(events.path, pulls.run, np.sign(events.amount), events.amount)

    def since(self, signal: int, time: float) -> "Table":
        """As `Cells.since`."""
        clusters = {kind: sums for kind, sums in self.clusters.items() if kind != PULL}
        if pulls_of(signal) in clusters:
            clusters[PULL] = clusters[pulls_of(signal)]
        return replace(self, cells=self.cells.since(signal, time), clusters=clusters)

    def merge(self, now: float, rules: Rules) -> None:
        """Cohorts stay apart while rewards can still occur, so that their ages are known as finely as delays are."""
        self.cells.merge(rules.cohort(now - rules.window))

    def absorb(self, other: "Table", arm_of: Ints | None = None) -> None:
        """Add the sums of other pulls. `arm_of` gives each of their arms its number here, or -1 to leave it out."""
        arm_of = np.arange(other.cells.arms) if arm_of is None else arm_of
        self.refunds_since = max(self.refunds_since, other.refunds_since)
        self.cells.merge(other.cells.merged_at)
        self.cells.absorb(other.cells, arm_of)
        for signal, timing in other.timings.items():
            self.timings.setdefault(signal, self.timing(signal)).absorb(timing, arm_of)
        for signal, sums in other.clusters.items():
            self._clusters_of(signal)[..., arm_of[arm_of >= 0]] += sums[..., arm_of >= 0]
        for signal, paths in other.paths.items():
            self._paths_of(signal).absorb(paths)

    def of_arms(self, arms: Ints, among: Ints | None = None) -> "Table":
        """These arms in this order. Those that are not `among` some are left empty."""
        arm_of = np.full(self.cells.arms, -1)
        arm_of[arms] = np.arange(len(arms)) if among is None else np.where(np.isin(arms, among), range(len(arms)), -1)
        table = Table.empty(self.shape[0], len(arms))
        table.absorb(self, arm_of)
        # Sums that a void took back can be left a rounding error below 0.
        for sums in (table.cells.pull_sums, *table.cells.event_sums.values()):
            np.maximum(sums, 0, out=sums)
        return table

    def _paths_of(self, signal: int) -> Paths:
        return self.paths.setdefault(signal, Paths.empty(self.shape[0]))

    def _clusters_of(self, signal: int) -> Floats:
        if signal not in self.clusters:
            self.clusters[signal] = np.zeros((2, CLUSTERS, *self.shape))
        return self.clusters[signal]

    def _add_to_clusters(self, signal: int, pulls: Pulls, *terms: Floats | float) -> None:
        if pulls.cluster is not None and (has_unit := pulls.cluster < CLUSTERS).any():
            place = tuple(it[has_unit] for it in (pulls.cluster, pulls.run, pulls.arm))
            for sums, term in zip(self._clusters_of(signal), terms, strict=True):
                np.add.at(sums, place, np.broadcast_to(term, has_unit.shape)[has_unit])


def _cohorts(pulls: Pulls, rules: Rules) -> Ints:
    return np.asarray(np.floor(pulls.time / rules.cohort_width), np.int64)
