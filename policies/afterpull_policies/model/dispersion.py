"""How much an arm's rewards vary, relative to independent rewards of 0 or 1 with the same mean."""

from typing import NamedTuple

import numpy as np

from ..arrays import TINY, Bools, Floats, Ints, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.signals import PULL

_POOLED_REWARDS = 3  # an arm's own spread counts once it has seen about this many rewards
_LEAST_REMAINDER = 0.05  # of an arm's pulls, once a cluster is left out
_STUDENT = 1.2  # Student's quantile is about 1 + this / freedom times the normal one


class Moments(NamedTuple):
    """Of one signal, over the pulls on which it is taken as known."""

    pulls: Floats
    amount: Floats
    square: Floats
    clusters: Floats | None = None  # (2, clusters, runs, arms): the first two, over the pulls that name a unit

    @classmethod
    def of(cls, evidence: Evidence, signal: int, *, silence_is_zero: bool) -> "Moments":
        table, clusters = evidence.table, None
        posted, amount, square = np.maximum(table.timing(signal).delay_sums.sum(axis=1), 0)
        if signal in table.clusters and PULL in table.clusters:
            clusters = np.array([table.clusters[PULL if silence_is_zero else signal][0], table.clusters[signal][1]])
        has_amount = (posted > 0) & (square > 1e-14 * np.maximum(amount, 1e-2))  # not just a void's rounding error
        return cls(evidence.totals.pulls if silence_is_zero else posted, amount * has_amount, square, clusters)

    @property
    def typical(self) -> Floats:
        """(runs, 1): the size of a reward that is not 0, weighted by size. It is 1 for clicks, and with no data."""
        amount = total(self.amount)
        return np.where(amount > 0, np.clip(ratio(total(self.square), amount), 1e-12, 1), 1.0)

    @property
    def are_alike(self) -> Bools:
        """Whether all of an arm's rewards have been the same."""
        return np.asarray(self.square * self.pulls <= self.amount**2 * (1 + 1e-9) + 1e-12)

    def dispersion(self) -> Floats:
        """Revenue far below its maximum has a small one, so it is learned as fast as the purchases behind it."""
        explained, typical = self.amount * np.clip(ratio(self.amount, self.pulls), 0, 1), self.typical
        spread, binary = np.maximum(self.square - explained, 0), np.maximum(self.amount - explained, 0)
        pooled = (total(spread) + typical**2) / (total(binary) + typical**2)
        prior = _POOLED_REWARDS * typical
        return (spread + prior * pooled) / (binary + prior)

    def design_effect(self, versus: Ints | None = None) -> Floats:
        """How much less pulls tell when a few users make most of them. It is at least 1."""
        if self.clusters is None:
            return np.ones_like(self.pulls)
        excess, whole = self._variances(self.clusters, versus)
        own, rewards = np.where(whole > TINY, ratio(excess, whole), 0), self.amount / self.typical
        # An arm with next to no rewards cannot show that its users differ, so it is taken to be like the others.
        pooled = ratio(total(own * rewards), total(rewards)) * np.maximum(1 - rewards / _POOLED_REWARDS, 0)
        return np.asarray(1 + (own if versus is not None else np.maximum(own, pooled)))

    def variance_between_users(self) -> Floats:
        """What that adds to the variance of the logarithm of each arm's mean over the busiest arm's."""
        if self.clusters is None:
            return np.zeros_like(self.pulls)
        excess, _ = self._variances(self.clusters, versus=self.pulls.argmax(axis=-1))
        pooled = ratio(total(self.amount), total(self.pulls))
        return np.log1p(ratio(excess, np.maximum(ratio(self.amount, self.pulls), pooled) ** 2))

    def _variances(self, clusters: Floats, versus: Ints | None) -> tuple[Floats, Floats]:
        """Of each arm's mean: what users add, and what independent pulls would give.

        Users are hashed into clusters, which are independent even where one user's pulls are not. With `versus`, the
        variances are those of the difference from each run's arm in there.
        """
        (cluster_pulls, cluster_amount), mean = clusters, ratio(self.amount, self.pulls)
        per_pull = np.maximum(ratio(self.square, self.pulls) - mean**2, 0) / np.maximum(self.pulls, 1) ** 2
        remainder = np.maximum(self.pulls - cluster_pulls, np.maximum(_LEAST_REMAINDER * self.pulls, 1))
        influence = (cluster_amount - mean * cluster_pulls) / remainder  # how far the mean moves without the cluster
        if_independent, whole = per_pull * cluster_pulls.sum(axis=0), per_pull * self.pulls
        if versus is not None:
            theirs = ..., np.arange(len(versus)), versus, None
            influence = influence - influence[theirs]
            if_independent, whole = if_independent + if_independent[theirs], whole + whole[theirs]
        variance = (influence**2).sum(axis=0)
        # Where one or two clusters make up the variance, it is itself little known.
        freedom = np.maximum(ratio(variance**2, (influence**4).sum(axis=0)), 1)
        return np.maximum(variance - if_independent, 0) * (1 + _STUDENT / freedom) ** 2, whole
