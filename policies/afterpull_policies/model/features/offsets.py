"""What a fitted feature model expects of single pulls, so that other estimates can be made beyond it."""

from collections.abc import Callable, Sequence

import numpy as np

from ...arrays import TINY, Floats, sums_by
from ...evidence.contexts import Request, described
from ...evidence.examples import Examples
from ...evidence.features import ARM_NAME, Feature, values_of
from ...evidence.rules import Rules
from ...evidence.signals import PULL
from .model import FeatureModel
from .screening import SLOT, is_timeless
from .terms import Rows, is_of_arms


def add_examples(
    examples: Examples, rows: np.ndarray, requests: Sequence[Request], rules: Rules, model: FeatureModel | None
) -> None:
    """To the sample, and those that had candidates to their arms' sums. `model` is the one that was fitted last."""
    shown = rows[np.array([bool(it.shown.arm) for it in requests], bool)[rows["context"]]]
    examples.arms = examples.arms.with_signals(len(rules.names))
    if len(shown):
        is_exposed = [(shown["kind"] == PULL) & (shown["time"] >= rules.since(signal)) for signal in rules.names]
        expected = np.multiply(is_exposed, shown["count"], dtype=float)
        if model:
            features, context = described(requests), shown["context"]

            def values(feature: Feature) -> Floats:
                if feature == SLOT:
                    return np.asarray(shown["slot"], float)
                return np.asarray(values_of(features[feature.side], feature)[context])

            factors = timeless_factors(model, len(shown), values)
            expected[: len(factors)] *= factors
        examples.arms = examples.arms.adding(shown, [it.shown.arm for it in requests], expected)
    examples.add(rows, requests)


def log_factors_within_arms(model: FeatureModel, examples: Examples) -> Floats:
    """(signals, rows of the table): how much better the arm's features were on each than on its pulls overall."""
    table, visitors = examples.table, examples.visitors()
    codes, arm = np.unique(table.column(ARM_NAME), return_inverse=True)
    logs = model.design.logs(model.weights, Rows(model.design.scales, len(arm), table.column), is_of_arms)
    means = [(sums_by(arm, visitors * it) + TINY) / (sums_by(arm, visitors) + TINY) for it in np.exp(logs)]
    return np.asarray((logs - np.log(means)[:, arm]) * ~np.isnan(codes[arm]))


def timeless_factors(model: FeatureModel, rows: int, values: Callable[[Feature], Floats]) -> Floats:
    """(signals, rows): what all but the time and the arm's own effect multiply the rate by."""
    return np.exp(model.design.logs(model.weights, Rows(model.design.scales, rows, values), is_timeless))
