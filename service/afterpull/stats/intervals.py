"""Intervals as stats give them."""

from afterpull_policies.arrays import Bools, Floats
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.inference.band import Band

from ..schema.stats import Interval


def interval(band: Band, arm: int, known: bool, scale: float = 1.0) -> Interval:
    value, lower, upper = (scale * float(field[0, arm]) if known else None for field in band)
    return {"estimate": value, "lower": lower, "upper": upper}


def has_evidence(evidence: Evidence) -> Bools:
    """Arms that have been pulled, once anything at all is known about any arm."""
    totals = evidence.totals
    final = evidence.final_long()[0]
    known: Bools = (totals.pulls[0] > 0) & bool((totals.posted + final).any())
    return known


def means(counts: Floats, sums: Floats, scale: float) -> list[float | None]:
    pairs = zip(counts.ravel().tolist(), sums.ravel().tolist(), strict=True)
    return [scale * reward / count if count else None for count, reward in pairs]
