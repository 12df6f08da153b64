"""Each arm's pulls and rates over time."""

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.signals import REFUND, REWARDS
from afterpull_policies.model.design import Design
from afterpull_policies.model.exposure import Exposure

from ..schema.stats import History
from .analysis import Analysis

_AGE_PER_SPAN = 6  # neighbouring periods are shown as one while that spans at most a sixth of its age
_SHORTEST_LULL_SECONDS, _SHORTEST_LULL_SHARE = 1.0, 0.01  # of the experiment's age
_LEAST_EXPOSURE = 0.5  # pulls; with less, a period has no rate


def history_of(analysis: Analysis) -> History:
    design, now, rules = Design(analysis.evidence), analysis.evidence.now, analysis.experiment.rules
    (short, long), (first, last, _) = (Exposure(analysis.evidence, design, it) for it in REWARDS), design.cells.times
    has_pulls = design.pulls.sum(axis=(0, 1)) > 0.5
    times = np.maximum.accumulate(first[has_pulls])
    shown = _thinned(times, now)
    firsts = np.r_[0, np.flatnonzero(has_pulls)[shown][1:]].astype(np.intp)
    ends = np.maximum.reduceat(np.where(has_pulls, last, 0), firsts)
    bounds, places = _with_lulls(times[shown], ends, max(now, float(last.max())))

    def by_arm(by_period: Floats) -> Floats:
        by_span = np.zeros((design.arms, len(bounds) - 1))
        by_span[:, places] = np.add.reduceat(by_period[0], firsts, axis=1)
        return by_span

    def rates(rewards: Floats, exposure: Floats, scale: float) -> dict[str, list[float | None]]:
        known = by_arm(exposure) >= _LEAST_EXPOSURE
        means = scale * np.minimum(by_arm(rewards) / np.maximum(by_arm(exposure), _LEAST_EXPOSURE), 1)
        return dict(zip(analysis.names, np.where(known, means, None).tolist(), strict=True))  # type: ignore[call-overload]

    return {
        "times": list(map(analysis.time_text, bounds)),
        "pulls": dict(zip(analysis.names, by_arm(design.pulls).round().astype(int).tolist(), strict=True)),
        "short": rates(short.amount, short.by_period, rules.short_max),
        "long": rates(
            np.maximum(long.amount - design.by_period(design.cells.of(REFUND).amount), 0),
            long.by_period,
            rules.long_max,
        ),
    }


def _with_lulls(starts: Floats, ends: Floats, now: float) -> tuple[list[float], list[int]]:
    """The bounds of the spans, with an empty one for each long wait for traffic, and the places of the others."""
    if not len(starts):
        return [0.0, now], [0]
    shortest = max(_SHORTEST_LULL_SECONDS, now * _SHORTEST_LULL_SHARE)
    bounds, places = [0.0, float(starts[0])] if starts[0] > shortest else [0.0], []
    for end, following in zip(ends.tolist(), [*starts[1:].tolist(), now], strict=True):
        places.append(len(bounds) - 1)
        bounds += [max(end, bounds[-1]), following] if following - end > shortest else [following]
    return bounds, places


def _thinned(times: Floats, now: float) -> Ints:
    """The periods that start a span."""
    kept = [0] if len(times) else []
    for period, end in enumerate([*times[2:].tolist(), now][: len(times) - 1], start=1):
        if (end - times[kept[-1]]) * _AGE_PER_SPAN > now - end and times[period] > times[kept[-1]]:
            kept.append(period)
    return np.array(kept, np.intp)
