"""What a context model has found: which features matter, who should get which arm, and what that gains."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, ratio
from ..evidence.contexts import ContextTable
from ..evidence.examples import Examples
from ..model.beliefs import Beliefs
from ..model.context.model import DRAWS, ContextModel
from ..model.context.surface import LARGEST_LOG
from ..model.context.terms import UNKNOWN

MATTERS = 0.05  # the importance from which a feature is said to
_VISITOR_ARMS = 20_000
_MOST_VISITORS = 1_000
_SEGMENTED_FEATURES = 3
_MAIN_SHARE = 0.03
_MOST_SEGMENTS = 24
_PARTS = 3  # of a number


class Segment(NamedTuple):
    when: dict[str, Any]  # by feature: a level, None for unknown, or a range of numbers
    share: float
    best_arm: int
    arm_share: float  # of the segment's visitors, those for whom that arm is best


class Explanation(NamedTuple):
    importance: dict[str, float]  # by feature: the typical log factor by which it moves one arm against the others
    segments: list[Segment]
    best_single_arm: int
    gain: tuple[float, float, float]  # in the objective, over that arm: the estimate and its 95% interval


def explain(model: ContextModel, examples: Examples, arms: Ints, beliefs: Beliefs) -> Explanation:
    """Among these `arms`, of which one run has these `beliefs`. Arms are named as in `arms`."""
    model, table, visitors = model.of_arms(arms), examples.table.of_side("visitor"), examples.visitors() + 1e-9
    count = min(_MOST_VISITORS, _VISITOR_ARMS // len(arms))
    values = table.values[visitors.cumsum().searchsorted((np.arange(count) + 0.5) / count * visitors.sum())]
    design = model.design.of(values)
    # Where an arm has never sold, its weights are known only to be far below 0. As in the fit, they have a limit.
    log_effects = np.tensordot(design, model.draws.astype(np.float32), 1).clip(-LARGEST_LOG, LARGEST_LOG)
    draws = np.exp(log_effects) * beliefs.own_draws[0, :, :DRAWS]
    if beliefs.costs is not None and (factors := model.cost_factors(design)) is not None:
        draws -= factors[..., None] * beliefs.costs[0, :, :DRAWS]
    draws *= np.exp((design @ model.level).clip(-LARGEST_LOG, LARGEST_LOG))[:, None, None]
    expected = draws.mean(axis=-1)
    best, single = expected.argmax(axis=1), int(expected.mean(axis=0).argmax())
    gains = (draws[np.arange(count), best] - draws[:, single]).mean(axis=0)
    lower, upper = np.quantile(gains, [0.025, 0.975]).tolist()

    by_term = _importance(model, design, beliefs)
    importance = dict.fromkeys((feature.name for feature in model.features), 0.0)
    for term, size in zip(model.design.terms, by_term.tolist(), strict=True):
        for feature in term.features:
            importance[model.features[feature].name] += size**2
    mattering = dict.fromkeys(model.design.terms[at].features for at in np.argsort(-by_term) if by_term[at] >= MATTERS)
    segments = [
        Segment(
            when,
            float(inside.mean()),
            int(arms[top := expected[inside].mean(axis=0).argmax()]),
            float((best[inside] == top).mean()),
        )
        for features in list(mattering)[:_SEGMENTED_FEATURES]
        for when, inside in _segments(model, table, values, features)
        if inside.mean() >= _MAIN_SHARE
    ]
    ranked = {name: size**0.5 for name, size in sorted(importance.items(), key=lambda item: -item[1])}
    return Explanation(ranked, segments[:_MOST_SEGMENTS], int(arms[single]), (float(gains.mean()), lower, upper))


def _importance(model: ContextModel, design: Floats, beliefs: Beliefs) -> Floats:
    weights, bounds = model.draws.mean(axis=-1, dtype=np.float32), model.design.bounds
    if model.costs is not None and beliefs.costs is not None:
        of_costs = ratio(beliefs.costs.mean(), beliefs.costs.mean() + beliefs.own_draws.mean())
        weights = (1 - of_costs) * weights - of_costs * model.costs
    weights = weights - weights.mean(axis=1, keepdims=True)
    noise = model.draws.var(axis=-1, dtype=np.float32) / DRAWS  # what a mean of so few draws has by chance
    sizes = [
        (design[:, start:end] @ weights[start:end]).var(axis=0).mean()
        - (design[:, start:end].var(axis=0) @ noise[start:end]).mean()
        for start, end in pairwise(bounds)
    ]
    return np.asarray(np.array(sizes, float).clip(0) ** 0.5)


def _segments(
    model: ContextModel, table: ContextTable, values: Floats, features: tuple[int, ...]
) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    parts = _PARTS if len(features) == 1 else 2
    for combination in product(*(list(_parts(model, table, values[:, it], it, parts)) for it in features)):
        labels, masks = zip(*combination, strict=True)
        yield {model.features[at].name: it for at, it in zip(features, labels, strict=True)}, np.all(masks, axis=0)


def _parts(
    model: ContextModel, table: ContextTable, column: Floats, feature: int, parts: int
) -> Iterator[tuple[Any, np.ndarray]]:
    scale, labels = model.design.scales[feature], table.labels.get(model.features[feature], {})
    cells = scale.cells(column, parts)
    for cell in np.unique(cells[cells >= 0]).tolist():
        inside = cells == cell
        if cell == parts if scale.is_number else scale.points[cell] == UNKNOWN:
            yield None, inside
        elif scale.is_number:
            yield {"from": float(column[inside].min()), "to": float(column[inside].max())}, inside
        elif (code := int(scale.points[cell])) in labels:
            yield labels[code], inside
