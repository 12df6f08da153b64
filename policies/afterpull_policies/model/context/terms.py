"""The terms of the regression: each turns one or two features into a few columns, and shares one prior among them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...arrays import Floats, Ints

KNOTS = 6
UNKNOWN = -1.0  # stands for NaN among the levels of a category
_RANK_SPREAD = 1.7  # a line then has the spread of a category with two levels


class Scale(NamedTuple):
    """How one feature is read. A number is read by its rank, so that its units and its outliers do not matter."""

    is_number: bool
    points: Floats  # ascending: quantiles of a number, or the codes of a category's common levels
    ranks: Floats  # of a number's quantiles

    def rank(self, values: Floats) -> Floats:
        return np.asarray(np.interp(values, self.points, self.ranks))

    def size(self, parts: int) -> int:
        return parts + 1 if self.is_number else len(self.points)

    def cells(self, values: Floats, parts: int) -> Ints:
        """Each value's level, or which of `parts` equal parts a number is in, with one more for unknown. -1 if rare."""
        if self.is_number:
            return np.where(np.isnan(values), parts, np.minimum(self.rank(values) * parts, parts - 1)).astype(np.intp)
        codes = np.where(np.isnan(values), UNKNOWN, values)
        level = np.minimum(self.points.searchsorted(codes), len(self.points) - 1)
        return np.where(self.points[level] == codes, level, -1)


class Term(NamedTuple):
    shape: Literal["line", "curve", "levels", "cross"]
    features: tuple[int, ...]

    def width(self, scales: Sequence[Scale]) -> int:
        if self.shape in ("line", "curve"):
            return 1 if self.shape == "line" else KNOTS + 1
        return int(np.prod([scales[feature].size(2) for feature in self.features]))

    def fill(self, columns: Floats, values: Floats, scales: Sequence[Scale]) -> None:
        """Write this term's part of the design, which holds zeros."""
        scale, first = scales[self.features[0]], values[:, self.features[0]]
        if self.shape in ("line", "curve"):
            rank = scale.rank(first)
            if self.shape == "line":
                columns[:, 0] = (rank - 0.5) * _RANK_SPREAD
            else:
                columns[:, :KNOTS] = np.maximum(1 - np.abs(rank[:, None] * (KNOTS - 1) - np.arange(KNOTS)), 0)
            if (unknown := np.isnan(first)).any():
                columns[unknown] = 0
                columns[unknown, KNOTS:] = 1
            return
        cell = scale.cells(first, 2)
        if self.shape == "cross":
            other = scales[self.features[1]]
            cell = crossed(cell, other.cells(values[:, self.features[1]], 2), other.size(2))
        columns[np.arange(len(cell)), cell] = cell >= 0


def crossed(first: Ints, second: Ints, second_size: int) -> Ints:
    return np.where((first >= 0) & (second >= 0), first * second_size + second, -1)


class FeatureDesign:
    """From features' values to the regression's columns. The first column is a constant."""

    def __init__(self, scales: Sequence[Scale], terms: Sequence[Term]) -> None:
        self.scales = list(scales)
        self.terms = list(terms)
        self.bounds: Ints = np.cumsum([1, *(term.width(scales) for term in terms)])

    @property
    def width(self) -> int:
        return int(self.bounds[-1])

    def of(self, values: Floats) -> Floats:
        design = np.zeros((len(values), self.width), np.float32)
        design[:, 0] = 1
        for term, start, end in zip(self.terms, self.bounds, self.bounds[1:], strict=False):
            term.fill(design[:, start:end], values, self.scales)
        return design
