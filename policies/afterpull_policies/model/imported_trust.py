"""Whether the features of an imported log still hold: has what it favours done better in the experiment's own pulls?

The test is of the slope of their log rates on those that a model of the log alone predicts.
"""

import numpy as np

from ..arrays import Floats, ratio, sums_by
from ..evidence.audience import row_of
from ..evidence.examples import Examples
from .context.learning import pairs_of
from .context.model import ContextModel
from .context.screening import Pairs
from .context.surface import at_pairs
from .features.model import FeatureModel
from .features.screening import is_timeless
from .features.terms import Rows, is_of_arms
from .features.training import Training
from .posterior import Posterior
from .warm_start import trust_from

_IF_IT_HOLDS, _IF_CHANGED = (1.0, 0.35), (0.0, 0.5)  # the slope's mean and deviation


def trust_of(model: FeatureModel | ContextModel, own: Examples, cold: Posterior) -> float:
    """As `WarmStart.trust`."""
    found = _of_candidates(model, own, cold) if isinstance(model, FeatureModel) else _of_contexts(model, own, cold)
    agreements = {signal: np.full((1, 1), found.get(signal, 0.0)) for signal in cold.exposures}
    return float(trust_from(agreements).item())


def _of_candidates(model: FeatureModel, own: Examples, cold: Posterior) -> dict[int, float]:
    if not (own.arms.names and own.has_candidate(own.rows).any()):
        return {}
    training, found = Training(own, cold), {}
    rows = Rows(model.design.scales, len(training.rows), training.values_of)
    of_arms, whole = (model.design.logs(model.weights, rows, it) for it in (is_of_arms, is_timeless))
    effects = model.effects[:, np.r_[model.numbers(own.arms.names), -1][training.arm_in_sums]]
    for signal, predicted, of_visitors in zip(cold.exposures, of_arms + effects, whole - of_arms, strict=False):
        _, events, exposure = training.counts(signal, None)
        due = exposure * np.exp(of_visitors)
        due *= ratio(events.sum(), due.sum())
        found[signal] = _agreement(events, due, predicted - ratio(due @ predicted, due.sum()))
    return found


def _of_contexts(model: ContextModel, own: Examples, cold: Posterior) -> dict[int, float]:
    """Only how arms differ between visitors is tested: not which arms are good, nor which visitors."""
    if not len(own.rows):
        return {}
    columns, found = model.design_in(own.table.of_side("visitor")), {}
    for signal in list(cold.exposures)[: len(model.weights)]:
        pairs, weights = pairs_of(own, cold, signal), model.weights[row_of(signal)]
        is_known = pairs.arm < weights.shape[-1]
        pairs = Pairs(*(it[is_known] for it in pairs))
        context, arm, events, exposure = pairs
        due = exposure * ratio(sums_by(arm, events), sums_by(arm, exposure))[arm]
        both = np.column_stack([at_pairs(columns, weights, pairs), columns[context]])
        both = both - np.array([ratio(sums_by(arm, due * it), sums_by(arm, due))[arm] for it in both.T]).T
        root = np.sqrt(due)
        explained = np.linalg.lstsq(both[:, 1:] * root[:, None], both[:, 0] * root, rcond=1e-6)[0]
        found[signal] = _agreement(events, due, both[:, 0] - both[:, 1:] @ explained)
    return found


def _agreement(events: Floats, due: Floats, lever: Floats) -> float:
    """The log Bayes factor, by a score test. `lever` is the prediction, less all that the test allows for."""
    score, information = (events - due) @ lever, due @ lever**2

    def log_evidence(mean: float, deviation: float) -> float:
        growth, surprise = 1 + information * deviation**2, score - information * mean
        return float(
            mean * (score - information * mean / 2) + ((surprise * deviation) ** 2 / growth - np.log(growth)) / 2
        )

    return log_evidence(*_IF_IT_HOLDS) - log_evidence(*_IF_CHANGED)
