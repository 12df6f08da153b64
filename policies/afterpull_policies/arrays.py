"""Array types. Unless a docstring says otherwise, per-arm arrays have the shape (runs, arms)."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]

TINY = 1e-100


def ratio(top: Floats, bottom: Floats) -> Floats:
    """top / bottom, for sums that are 0 wherever their count is."""
    return top / np.maximum(bottom, TINY)


def total(values: Floats) -> Floats:
    """The sum over the last axis, kept so that it broadcasts back."""
    summed: Floats = np.einsum("...i->...", values)[..., None]  # much faster than `sum` over a short axis
    return summed


def evenly(arms: Bools) -> Floats:
    """Equal probabilities for the marked arms."""
    weights: Floats = arms.astype(float)
    weights /= total(weights)
    return weights


def highest(scores: Floats, among: Bools | None = None) -> Bools:
    """The arms that tie for the highest score."""
    if among is not None:
        scores = np.where(among, scores, -np.inf)
    tied: Bools = scores == scores.max(axis=-1, keepdims=True)
    return tied if among is None else tied & among


def search_rows(ends: Floats, row: Ints, spots: Floats) -> Ints:
    """Where each spot lies among the ascending `ends` of its row. All are in [0, 1]."""
    shifted = ends + 2.0 * np.arange(len(ends))[:, None]  # so that one search serves all rows
    return np.asarray(shifted.ravel().searchsorted(spots + 2.0 * row, side="right") - row * ends.shape[1])


def sums_by(group: Ints, values: Floats | Bools, groups: int = 0) -> Floats:
    return np.bincount(group, values, groups).astype(float, copy=False)


class Grouping:
    """Adds up rows by the group that each belongs to."""

    def __init__(self, group: Ints, groups: int) -> None:
        self.group, self.groups = group, groups

    def sum(self, values: Floats) -> Floats:
        """From (rows, runs) to (groups, runs)."""
        if values.shape[1] == 1:
            return sums_by(self.group, values[:, 0], self.groups)[:, None]
        return np.asarray(self._matrix @ values)

    @cached_property
    def _matrix(self) -> Any:
        rows = len(self.group)
        return csr_array((np.ones(rows), self.group, np.arange(rows + 1)), (rows, self.groups)).T
