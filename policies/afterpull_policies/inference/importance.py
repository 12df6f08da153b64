"""What a feature model has found: which features of arms matter, which way, and for whom."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, ratio, sums_by
from ..evidence.contexts import ContextTable
from ..evidence.examples import Examples
from ..evidence.features import ARM_NAME, Feature
from ..evidence.signals import PULL
from ..model.features.model import FeatureModel
from ..model.features.terms import Rows, Term, is_of_arms
from .segments import MATTERS

_MOST_PULLS = 20_000
_MOST_EFFECTS = 6
_PARTS = 4  # of a number
_LEAST_SHARE = 0.002
_UNNAMED = object()


class Effect(NamedTuple):
    values: list[Any]  # of the arm's feature, and of the visitor's: a level, None for unknown, or a range of numbers
    factor: float


class Importance(NamedTuple):
    """Of one feature of arms: for all visitors, or in its cross with a feature of theirs."""

    feature: str | None  # None for the arms themselves
    visitor_feature: str | None
    size: float  # the typical log factor by which it moves one candidate against the others
    effects: list[Effect]  # the largest


def importance_of(model: FeatureModel, examples: Examples) -> list[Importance]:
    """The largest first. Every arm counts alike, or a feature would fade as the policy learned to act on it."""
    table, pulls = examples.table, examples.rows[examples.rows["kind"] == PULL]
    pulls = pulls[examples.has_candidate(pulls)]
    context = pulls["context"][:: len(pulls) // _MOST_PULLS + 1]
    _, arm, counts = np.unique(table.column(ARM_NAME)[context], return_inverse=True, return_counts=True)
    share, design = 1 / counts[arm] / len(counts), model.design
    rows = Rows(design.scales, len(context), lambda feature: table.column(feature)[context])
    weights = model.sizes @ model.weights / np.abs(model.sizes).sum()
    by_features: dict[tuple[Feature, ...], list[Term]] = {
        (it,): [] for it in table.features if it.side == "arm" and it != ARM_NAME
    }
    for term in filter(is_of_arms, design.terms):
        by_features.setdefault(tuple(part.feature for part in term), []).append(term)
    found = []
    for features, terms in by_features.items():
        logs = design.logs(weights[None], rows, terms.__contains__)[0]
        logs -= share @ logs
        if (size := float(np.sqrt(share @ logs**2))) >= MATTERS or len(features) == 1:
            effects = _effects(table, features, rows, logs, share) if size >= MATTERS else []
            found.append(
                Importance(features[0].name or None, features[1].name if features[1:] else None, size, effects)
            )
    return sorted(found, key=lambda it: -it.size)


def _effects(table: ContextTable, features: Sequence[Feature], rows: Rows, logs: Floats, share: Floats) -> list[Effect]:
    parts = [_parts(table, it, rows.values_of(it)) for it in features]
    shape = [len(labels) for _, labels in parts]
    cells, cell = np.unique(np.ravel_multi_index([part for part, _ in parts], shape), return_inverse=True)
    weight = sums_by(cell, share)
    mean = ratio(sums_by(cell, share * logs), weight)
    effects = []
    for at in np.argsort(-weight * mean**2, kind="stable").tolist():
        values = [labels[it] for (_, labels), it in zip(parts, np.unravel_index(cells[at], shape), strict=True)]
        if _UNNAMED not in values and weight[at] >= _LEAST_SHARE and abs(mean[at]) >= MATTERS:
            effects.append(Effect(values, float(np.exp(mean[at]))))
    return sorted(effects[:_MOST_EFFECTS], key=lambda it: -it.factor)


def _parts(table: ContextTable, feature: Feature, values: Floats) -> tuple[Ints, list[Any]]:
    """Each value's part, and the parts' labels. The last part is for what is unknown."""
    is_known = ~np.isnan(values)
    part, known = np.zeros(len(values), np.intp), values[is_known]
    if feature.is_number and len(known):
        edges = np.quantile(known, np.arange(1, _PARTS) / _PARTS, method="inverted_cdf")
        distinct, part[is_known] = np.unique(edges.searchsorted(known), return_inverse=True)
        inside = (known[part[is_known] == at] for at in range(len(distinct)))
        labels: list[Any] = [{"from": float(it.min()), "to": float(it.max())} for it in inside]
    else:
        distinct, part[is_known] = np.unique(known, return_inverse=True)
        labels = [table.labels.get(feature, {}).get(int(code), _UNNAMED) for code in distinct]
    part[~is_known] = len(labels)
    return part, [*labels, None]
