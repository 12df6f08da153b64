"""Up to when long rewards have been reported.

An upload answers pulls of all ages at once, and a pipeline that is down answers none. So a pull's age is counted
up to the latest reward that is known to have occurred, not up to now: stream processors call that a watermark.
Rewards that are posted at once and those that are uploaded may come from different systems, so each has its own.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.evidence import Evidence

_POSTINGS_PER_LAG = 6.0  # bulk uploads have one for every two mean lags
_ORDINARY_GAPS = 2.0  # a silence of this many mean gaps between rewards is no sign of a stoppage


class Stream(NamedTuple):
    """Each has the shape (runs,), or (1,) where all runs are alike."""

    share: Floats  # of the long rewards
    until: Floats


def reported_until(evidence: Evidence) -> list[Stream]:
    totals, arrivals, now = evidence.totals, evidence.over_time()[1].arrivals, evidence.now
    count, uploaded = totals.long_count.sum(axis=-1), totals.long_uploaded.sum(axis=-1)
    share = np.clip(ratio(uploaded, count), 0, 1)

    def until(latest: Floats, rewards: Floats, slack: Floats | float) -> Floats:
        reported = latest + _ORDINARY_GAPS * ratio(latest, rewards) + slack
        return np.where(rewards > 0, np.minimum(reported, now), now)

    # Where most rewards are uploaded, the prompt ones are just those that occurred shortly before an upload.
    prompt = until(arrivals.prompt, count - uploaded, evidence.rules.cohort_width * (share < 0.5))
    if not uploaded.any():
        return [Stream(np.ones(1), prompt[:1] if (prompt == now).all() else prompt)]
    # Rewards that trickle in, each with a lag of its own, are not complete up to the latest one.
    lag = ratio(totals.upload_lag.sum(axis=-1), uploaded)
    trickles = arrivals.upload_count * lag > _POSTINGS_PER_LAG * arrivals.upload_time
    late = until(np.where(trickles, arrivals.upload_time - lag, arrivals.uploaded), uploaded, 0.0)
    is_one_upload = (share >= 0.5) & (prompt < late)
    return [Stream(1 - share, np.where(is_one_upload, late, prompt)), Stream(share, late)]
