"""The terms of the regression. Each is one feature or the cross of two, and has one entry in every row."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats, Ints
from ...evidence.features import Feature
from ..context.terms import UNKNOWN

LARGEST_LOG = 12.0
_MOST_LEVELS = 2_000
_MOST_CELLS, _MOST_CROSSED = 10_000, 100  # of a cross, and the levels of its narrower part
_BINS = 8
_QUANTILES = np.r_[0.001, 0.01, np.arange(1, 32) / 32, 0.99, 0.999]
_LEAST_SHARE = 1e-12  # of the largest value; a smaller one is as good as 0
_REACH = 4.0  # standard deviations; a number that lies further out is an outlier


class Scale(NamedTuple):
    """How one feature is read.

    A category's levels are numbered from the commonest. A number has levels too, which are equal parts of its range
    and then unknown. It also has a height on a line: standardised, after a logarithm if it is never negative.
    """

    is_number: bool
    points: Floats  # ascending: quantiles of a number, or the codes of a category's levels
    images: Floats  # the height of each quantile, or the number of each level
    edges: Floats  # between a number's levels

    @classmethod
    def of(cls, values: Floats, *, is_number: bool) -> "Scale":
        if not is_number:
            codes, counts = np.unique(np.nan_to_num(values, nan=UNKNOWN), return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            return cls(False, np.sort(codes[common]), common.argsort().astype(float), np.zeros(0))
        known = values[~np.isnan(values)]
        quantiles: Floats = np.asarray(np.quantile(known if len(known) else [0.0], _QUANTILES, method="inverted_cdf"))
        heights, inner = quantiles, slice(2, -2)
        if quantiles[0] >= 0 and quantiles[-1] > 0:
            heights = np.arcsinh(quantiles / quantiles[quantiles > _LEAST_SHARE * quantiles[-1]][0])
        heights = heights / (np.abs(heights).max() or 1)  # or their squares could overflow, or underflow
        heights = (heights - heights[inner].mean()) / (heights[inner].std() or heights.std() or 1)
        points, first = np.unique(quantiles, return_index=True)
        edges = np.unique(quantiles[inner][3 :: 32 // _BINS])
        return cls(True, points, heights[first].clip(-_REACH, _REACH), edges[edges < points[-1]])

    @property
    def size(self) -> int:
        return len(self.edges) + 2 if self.is_number else len(self.points)

    def levels(self, values: Floats) -> Ints:
        """A level that is new, or too rare, is `size`."""
        if self.is_number:
            return np.where(np.isnan(values), self.size - 1, self.edges.searchsorted(values))
        codes = np.where(np.isnan(values), UNKNOWN, values)
        place = np.minimum(self.points.searchsorted(codes), self.size - 1)
        return np.where(self.points[place] == codes, self.images[place], self.size).astype(np.intp)

    def heights(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), 0, np.interp(values, self.points, self.images))

    @property
    def typical(self) -> Floats:
        """One value of each level."""
        if self.is_number:
            return np.append(self.edges, [self.points[-1], np.nan])
        return np.asarray(self.points[self.images.argsort()])


class Part(NamedTuple):
    feature: Feature
    is_line: bool = False  # otherwise it is read by its levels


Term: TypeAlias = tuple[Part, ...]  # of a cross, the arm's part comes first


def is_of_arms(term: Term) -> bool:
    """Any other term is the same for all the candidates of a request."""
    return term[0].feature.side == "arm"


def sizes_of(term: Term, scales: Mapping[Feature, Scale]) -> tuple[int, ...]:
    """How many levels of each part have columns. One more column follows, for all that have none."""
    sizes = [1 if is_line else scales[feature].size for feature, is_line in term]
    narrower = min(*sizes, _MOST_CROSSED) if len(term) > 1 else 1
    return tuple(
        narrower if len(term) > 1 and at == np.argmin(sizes) else min(size, _MOST_CELLS // narrower)
        for at, size in enumerate(sizes)
    )


def column_of(levels: Sequence[Ints], sizes: Sequence[int]) -> Ints:
    if len(sizes) == 1:
        return np.minimum(levels[0], sizes[0])
    (first, second), (height, width) = levels, sizes
    return np.where((first < height) & (second < width), first * width + second, height * width)


def weighed(weights: Floats, columns: Ints, values: Floats) -> Floats:
    return np.array([np.einsum("tr,tr->r", it[columns], values) for it in weights]).clip(-LARGEST_LOG, LARGEST_LOG)


class Rows:
    """Some rows' features, each of which is read when a term first needs it."""

    def __init__(self, scales: Mapping[Feature, Scale], count: int, values_of: Callable[[Feature], Floats]) -> None:
        self.scales, self.count, self.values_of = scales, count, values_of
        self._read: dict[Part, np.ndarray] = {}

    def entries(self, term: Term, sizes: Sequence[int]) -> tuple[Ints, Floats | float]:
        """Each row's column among the term's, and its value."""
        value: Floats | float = 1.0
        for part in term:
            value = value * self.of(part) if part.is_line else value
        return column_of([np.zeros(self.count, np.intp) if it.is_line else self.of(it) for it in term], sizes), value

    def of(self, part: Part) -> np.ndarray:
        if part not in self._read:
            scale = self.scales[part.feature]
            self._read[part] = (scale.heights if part.is_line else scale.levels)(self.values_of(part.feature))
        return self._read[part]


class SparseDesign:
    def __init__(self, scales: Mapping[Feature, Scale], terms: Sequence[Term]) -> None:
        self.scales, self.terms = scales, list(terms)
        self.sizes = [sizes_of(term, scales) for term in terms]
        self.bounds: Ints = np.cumsum([0, *(np.prod(sizes) + 1 for sizes in self.sizes)])

    @property
    def width(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def columns(self) -> dict[Term, slice]:
        return {term: slice(*ends) for term, *ends in zip(self.terms, self.bounds, self.bounds[1:], strict=False)}

    def marking(self, is_marked: Callable[[Term], bool]) -> np.ndarray:
        """For each column."""
        return np.array(list(map(is_marked, self.terms)), bool).repeat(np.diff(self.bounds))

    def entries(self, rows: Rows, is_used: Callable[[Term], bool] = bool) -> tuple[Ints, Floats]:
        """(terms, rows): columns and values."""
        used = [at for at, term in enumerate(self.terms) if is_used(term)]
        columns, values = np.empty((len(used), rows.count), np.int32), np.empty((len(used), rows.count))
        for row, at in enumerate(used):
            column, values[row] = rows.entries(self.terms[at], self.sizes[at])
            columns[row] = column + self.bounds[at]
        return columns, values

    def logs(self, weights: Floats, rows: Rows, is_used: Callable[[Term], bool] = bool) -> Floats:
        """(signals, rows), from `weights` shaped (signals, columns)."""
        return weighed(weights, *self.entries(rows, is_used))

    def matrix(self, rows: Rows) -> csr_array:
        """For fitting. Levels without a column of their own share no weight, so they have no entry."""
        columns, values = self.entries(rows)
        values *= columns != self.bounds[1:, None] - 1
        ends = np.arange(rows.count + 1, dtype=np.int32) * len(self.terms)
        return csr_array((values.T.ravel(), columns.T.ravel(), ends), (rows.count, self.width))

    def columns_in(self, other: "SparseDesign") -> Ints:
        """For each column, the other's that means the same, or -1 if it lacks the term."""
        found = np.full(self.width, -1)
        for term, sizes in zip(self.terms, self.sizes, strict=True):
            if theirs := other.columns.get(term):
                levels = [
                    np.zeros(1, np.intp) if is_line else other.scales[it].levels(self.scales[it].typical[:size])
                    for (it, is_line), size in zip(term, sizes, strict=True)
                ]
                column = column_of(np.meshgrid(*levels, indexing="ij"), sizes_of(term, other.scales))
                found[self.columns[term]] = np.r_[theirs.start + column.ravel(), theirs.stop - 1]
        return found
