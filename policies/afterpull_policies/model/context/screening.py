"""Choosing the terms that are worth a place in the regression, and noticing features that cannot be of use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...arrays import Floats, Ints, ratio
from ...evidence.contexts import ContextTable
from ...evidence.features import Side
from .terms import KNOTS, UNKNOWN, Scale, Term, crossed

_MOST_COLUMNS = 160
_MOST_WEIGHTS = 8_000  # columns × arms
_FEWEST_COLUMNS = 12
_MOST_LEVELS = 50
_LEAST_PULLS = 20  # for a level to get a column
_LEAST_SHARE = 0.002
_QUANTILES = np.linspace(0, 1, 21)
_CROSSED_FEATURES = 16
_WIDEST_CROSS = 40
_MOST_CROSSES = 4
_CROSS_NEEDS = 1.5  # a z-score
_LINE_BONUS = 3.0  # added to the z-score: a line costs one column
_ENOUGH_TO_JUDGE = 300  # pulls
_CLOCK_CORRELATION = 0.95
_MOSTLY_DISTINCT = 0.9
_MANY_LEVELS = 100
_SMALLEST_ID = 100_000


class Pairs(NamedTuple):
    """One kind of reward, summed for each pair of a context and an arm. They are in order of arm."""

    context: Ints
    arm: Ints
    events: Floats
    exposure: Floats

    def times(self, log_factor: Floats) -> "Pairs":
        """With this offset, and exposures that add up to about as much as the events."""
        exposure = self.exposure * np.exp(log_factor)
        return self._replace(exposure=exposure * (self.events.sum() + 0.5) / (exposure.sum() + 1e-9))


FlawKind: TypeAlias = Literal["identifier", "large_numbers", "clock", "mixed_types", "overflow"]


class Flaw(NamedTuple):
    feature: str
    kind: FlawKind
    side: Side = "visitor"


def scales_of(table: ContextTable, pulls: Floats) -> list[Scale]:
    """`pulls` counts those of each context."""
    scales = []
    for (_, is_number, _), column in zip(table.features, table.values.T, strict=True):
        known = ~np.isnan(column)
        if is_number:
            quantiles = np.quantile(column[known], _QUANTILES, weights=pulls[known] + 1e-9, method="inverted_cdf")
            points, tied = np.unique(quantiles, return_inverse=True)
            scales.append(Scale(True, points, np.bincount(tied, _QUANTILES) / np.bincount(tied)))
        else:
            codes, level = np.unique(np.where(known, column, UNKNOWN), return_inverse=True)
            counts = np.bincount(level, pulls)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            common = common[counts[common] >= max(_LEAST_PULLS, _LEAST_SHARE * counts.sum())]
            scales.append(Scale(False, np.sort(codes[common]), np.zeros(0)))
    return scales


def flaws_of(table: ContextTable, context: Ints, time: Floats) -> list[Flaw]:
    """`context` and `time` are those of the pulls."""
    flaws = [
        Flaw(name, "mixed_types") for name, count in Counter(it.name for it in table.features).items() if count > 1
    ]
    flaws += [Flaw(table.overflow, "overflow")] if table.overflow else []
    some = slice(None, None, len(context) // (10 * _ENOUGH_TO_JUDGE) + 1)
    for (name, is_number, _), column in zip(table.features, table.values[context[some]].T, strict=True):
        known = ~np.isnan(column)
        distinct, rank, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        if known.sum() < _ENOUGH_TO_JUDGE or len(distinct) < 3:
            continue
        moment = np.unique(time[some][known], return_inverse=True)[1]
        if is_number and moment.any() and np.corrcoef(rank, moment)[0, 1] > _CLOCK_CORRELATION:
            flaws.append(Flaw(name, "clock"))
        elif is_number:
            is_long_integer = (distinct % 1 == 0).all() and np.median(np.abs(distinct)) >= _SMALLEST_ID
            flaws += [Flaw(name, "identifier")] * bool(is_long_integer and len(distinct) > _MOSTLY_DISTINCT * len(rank))
        elif len(distinct) > _MANY_LEVELS and np.sort(counts)[-_MOST_LEVELS:].sum() < len(rank) / 2:
            flaws.append(Flaw(name, "identifier"))
    return flaws


def choose_terms(
    values: Floats, scales: Sequence[Scale], usable: list[int], kinds: Sequence[Pairs], arms: int
) -> list[Term]:
    """As many as there is room for, those first in which arms differ most."""
    scored = sorted(
        _scored(values, scales, [it for it in usable if len(scales[it].points) > 1], kinds, arms), reverse=True
    )
    room, crosses, chosen = max(min(_MOST_COLUMNS, _MOST_WEIGHTS // arms), _FEWEST_COLUMNS), _MOST_CROSSES, []
    for _, term in scored:
        if term.width(scales) <= room and (term.shape != "cross" or crosses):
            chosen.append(term)
            room, crosses = room - term.width(scales), crosses - (term.shape == "cross")
    return sorted(chosen)


def _scored(
    values: Floats, scales: Sequence[Scale], usable: list[int], kinds: Sequence[Pairs], arms: int
) -> Iterator[tuple[float, Term]]:
    def test(cell: Ints, size: int) -> Floats:
        return np.array([_interaction(cell, size, cells, arms) for cells in kinds])

    scores = {}
    for feature in usable:
        scale, column = scales[feature], values[:, feature]
        scores[feature] = score = _z(test(scale.cells(column, KNOTS), scale.size(KNOTS)))
        if not scale.is_number:
            yield score, Term("levels", (feature,))
            continue
        yield score + _LINE_BONUS, Term("line", (feature,))
        if len(scale.points) > 2 or np.isnan(column).any():
            yield score, Term("curve", (feature,))

    halves = {
        it: scales[it].cells(values[:, it], 2) for it in sorted(usable, key=lambda it: -scores[it])[:_CROSSED_FEATURES]
    }
    alone = {feature: test(cell, scales[feature].size(2)) for feature, cell in halves.items()}
    for first, second in combinations(sorted(halves), 2):
        term = Term("cross", (first, second))
        if (width := term.width(scales)) <= _WIDEST_CROSS:
            together = test(crossed(halves[first], halves[second], scales[second].size(2)), width)
            if (score := _z(together - alone[first] - alone[second])) > _CROSS_NEEDS:
                yield score, term


def _interaction(cell: Ints, size: int, cells: Pairs, arms: int) -> tuple[float, float]:
    """Pearson's statistic for arms that differ by cell, and its degrees of freedom."""
    place = (cell[cells.context] + 1) * arms + cells.arm
    events, expected = (np.bincount(place, it, (size + 1) * arms).reshape(-1, arms).astype(float) for it in cells[2:])
    for axis in (0, 1, 0, 1):
        expected = expected * ratio(events.sum(axis, keepdims=True), expected.sum(axis, keepdims=True))
    statistic = ((events - expected) ** 2 / (expected + 1)).sum()
    filled = expected / (expected + 1)
    freedom = filled.sum() - filled.max(axis=0).sum() - filled.max(axis=1).sum() + filled.max()
    return float(statistic), float(freedom)


def _z(tests: Floats) -> float:
    """The highest over the kinds of reward."""
    statistic, freedom = tests.T
    return float(((statistic - freedom) / np.sqrt(2 * np.maximum(freedom, 1))).max())
