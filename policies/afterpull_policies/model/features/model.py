"""The fitted feature model: all that a worker needs in order to rank any candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import orjson

from ...arrays import Floats, Ints, ratio
from ...evidence.candidates import Candidates
from ...evidence.contexts import Context
from ...evidence.features import ARM_NAME, Feature, codes_of, values_of
from ..context.screening import Flaw
from .terms import Rows, SparseDesign, Term, is_of_arms, weighed


class Residual(NamedTuple):
    """What each signal has beyond its index of earlier ones. The next fit starts from this."""

    weights: Floats  # (signals, columns)
    variance: Floats  # their prior one
    is_on: np.ndarray  # (terms,): for any signal
    slope: Floats  # (signals,)
    shape: Floats  # (signals,): of the prior of the arms' own effects


class Doubt(NamedTuple):
    """Variances of logarithms, as they will be once all pulls so far have had their rewards."""

    of_columns: Floats  # (columns,): of the objective
    of_arms: Floats  # (signals, arms + 1): of each signal's own effect, beyond its index
    loading: Floats  # (signals,): how far such an effect moves the objective
    events_per_pull: Floats  # (signals,)


class Estimated(NamedTuple):
    """For some candidates, end to end."""

    gains: Floats  # on the objective's scale
    costs: Floats | None  # of the signals whose value is below 0
    arm: Ints  # as `FeatureModel.numbers` gives it
    variance: Floats  # of the logarithm of the gains, from the weights alone


@dataclass(frozen=True)
class FeatureModel:
    """Arrays by arm have one more entry than `arms`, which is for any arm that is not among them."""

    design: SparseDesign
    weights: Floats  # (signals, columns): for the whole log rate
    arms: list[str]
    effects: Floats  # (signals, arms + 1): logarithms
    usual: Floats  # (signals, arms + 1): the logarithm of the mean factor that the arm's features have given it
    sizes: Floats  # (signals,): what each adds to the objective, where features and own effects give a factor of 1
    doubt: Doubt
    slots: Floats  # (2, slots): the logarithm of each one's factor, and its variance. Entry 0 is `NO_SLOT`
    flaws: list[Flaw]
    residual: Residual
    random_share: float = 0.0  # of the pulls, while what an imported log has taught it is in doubt

    def numbers(self, arms: Sequence[str]) -> Ints:
        return np.fromiter(map(self._number.get, arms, repeat(-1)), np.intp)

    def estimated(self, contexts: Sequence[Context], offers: Sequence[Candidates]) -> Estimated:
        """One request has each context and each offer."""
        rows, arm = self._rows(contexts, offers)
        columns, values = self.design.entries(rows, lambda term: term[0].feature.side != "offer")
        logs = weighed(self._used_weights, columns, values) + self.effects[self._used[:, None], arm]
        gains, costs = self._of_objective(logs)
        return Estimated(gains, costs, arm, np.einsum("tr,tr->r", self.doubt.of_columns[columns], values**2))

    def factors(self, contexts: Sequence[Context], offers: Sequence[Candidates]) -> tuple[Floats, Floats | None]:
        """For arms whose own rates are known: what these features multiply the gains and the costs by."""
        rows, arm = self._rows(contexts, offers)
        logs = self.design.logs(self._used_weights, rows, is_of_arms) - self.usual[self._used[:, None], arm]
        (gains, costs), (all_gains, all_costs) = map(self._of_objective, (logs, np.zeros((len(logs), 1))))
        return ratio(gains, all_gains), None if costs is None or all_costs is None else ratio(costs, all_costs)

    def is_in_use(self, term: Term) -> bool:
        return bool(self.residual.is_on[self.design.terms.index(term)])

    def _of_objective(self, logs: Floats) -> tuple[Floats, Floats | None]:
        sizes, factors = self.sizes[self._used], np.exp(logs)
        return sizes.clip(0) @ factors, -sizes.clip(max=0) @ factors if sizes.min() < 0 else None

    def _rows(self, contexts: Sequence[Context], offers: Sequence[Candidates]) -> tuple[Rows, Ints]:
        visitors, counts = list(map(orjson.loads, contexts)), [len(offer.arms) for offer in offers]
        arms = list(chain.from_iterable(offer.arms for offer in offers))
        features = list(chain.from_iterable(offer.features for offer in offers))

        @cache
        def values(feature: Feature) -> Floats:
            if feature == ARM_NAME:
                return np.array(codes_of(arms), float)
            if feature.side == "arm":
                return values_of(features, feature)
            return values_of(visitors, feature).repeat(counts)

        return Rows(self.design.scales, len(arms), values), self.numbers(arms)

    @cached_property
    def _used(self) -> Ints:
        return np.flatnonzero(self.sizes)

    @cached_property
    def _used_weights(self) -> Floats:
        return self.weights[self._used]

    @cached_property
    def _number(self) -> dict[str, int]:
        return dict(zip(self.arms, range(len(self.arms)), strict=True))
