"""How much less pulls tell when a few users make most of them.

Users are hashed into a fixed number of clusters, which are independent even where one user's pulls are not. The
*design effect* is the variance of a mean as the clusters show it, over what independent pulls would give.
"""

from typing import Literal, NamedTuple

import numpy as np

from ..arrays import TINY, Floats, Ints, ratio
from ..evidence.evidence import Evidence

_LEAST_REMAINDER = 0.05  # of an arm's pulls, once a cluster is left out
_STUDENT = 1.2  # Student's quantile is about 1 + this / freedom times the normal one


class _Influence(NamedTuple):
    """On each arm's mean."""

    by_cluster: Floats  # (clusters, runs, arms): how far the mean moves when the cluster is left out
    clustered: Floats  # the variance from the pulls that have a unit, were they independent
    whole: Floats  # the same, from all pulls


def design_effect(evidence: Evidence, kind: Literal["short", "long"], versus: Ints | None = None) -> Floats:
    """(runs, arms), at least 1: of each arm's mean, or of its difference from that of each run's arm in `versus`."""
    if (influence := _influence(evidence, kind)) is None:
        return np.ones_like(evidence.totals.pulls)
    by_cluster, clustered, whole = influence
    if versus is not None:
        theirs = _Influence(*(part[..., np.arange(len(versus)), versus, None] for part in influence))
        by_cluster, clustered, whole = (
            by_cluster - theirs.by_cluster,
            clustered + theirs.clustered,
            whole + theirs.whole,
        )
    variance = (by_cluster**2).sum(axis=0)
    # Where one or two clusters make up the variance, it is itself little known.
    freedom = np.maximum(ratio(variance**2, (by_cluster**4).sum(axis=0)), 1)
    excess = np.maximum(variance - clustered, 0) * (1 + _STUDENT / freedom) ** 2
    return np.asarray(1 + np.where(whole > TINY, ratio(excess, whole), 0))


def _influence(evidence: Evidence, kind: str) -> _Influence | None:
    if (clusters := evidence.over_time()[1].clusters) is None:
        return None
    counted = "pulls" if evidence.rules.silence_is_zero else f"{kind}_count"
    count, sums, squares = (getattr(evidence.totals, it) for it in (counted, f"{kind}_sum", f"{kind}_squares"))
    cluster_count, cluster_sum = (getattr(clusters, field) for field in (counted, f"{kind}_sum"))
    mean = ratio(sums, count)
    per_pull = np.maximum(ratio(squares, count) - mean**2, 0) / np.maximum(count, 1) ** 2
    remainder = np.maximum(count - cluster_count, np.maximum(_LEAST_REMAINDER * count, 1))
    return _Influence(
        (cluster_sum - mean * cluster_count) / remainder, per_pull * cluster_count.sum(axis=0), per_pull * count
    )
