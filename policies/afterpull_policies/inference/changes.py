"""The changes in arms that the drift model is sure of."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..model.rates import Rates

_SURE = 0.97
_NOTABLE = 0.1  # the logarithm of the factor


class Changes(NamedTuple):
    """Each arm's latest change in one kind of reward. Each has the shape (runs, arms)."""

    period: Ints  # the first one after the change; 0 if there was none
    factor: Floats


def latest_changes(rates: Rates) -> dict[str, Changes]:
    """By kind of reward. A long one's is what it did beyond following the short one."""
    found = {}
    for kind, course in (("short", rates.short.course), ("long", rates.long.course)):
        since = course.change[::-1].cumsum(axis=0)[::-1]
        median, whole = ((since > share).sum(axis=0) for share in (0.5, _SURE))
        size = -np.take_along_axis(course.trend, np.maximum(whole - 1, 0)[None], axis=0)[0]
        found[kind] = Changes(median * ((whole > 0) & (np.abs(size) > _NOTABLE)), np.exp(size))
    return found
