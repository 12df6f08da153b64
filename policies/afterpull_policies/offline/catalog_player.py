"""The offline counterpart of a catalogue in the service: it keeps the evidence, refits, and obeys guardrails."""

from collections.abc import Sequence

import numpy as np

from ..decide.ranking import Ranker
from ..decide.registry import POLICIES
from ..evidence.contexts import Request
from ..evidence.rules import Rules
from ..inference.candidates import CandidateFit, fit_candidates
from .learner import Waiting
from .ledger import Batch, Ledger


class CatalogPlayer:
    """All arms are in one column of the ledger."""

    def __init__(self, rules: Rules, policy: str, seed: int, end: float) -> None:
        learns = POLICIES[policy].learns
        self._is_fitted = learns or bool(rules.guardrails)
        self.ranker = Ranker(np.random.default_rng(seed), learns=learns, floor=rules.explore_floor)
        self.fit: CandidateFit | None = None
        self._ledger = Ledger(rules, 1, 1, end=end, table=True)
        self._waiting = Waiting(rules, seed)

    def record(self, batch: Batch, requests: Sequence[Request]) -> None:
        if self._is_fitted:
            self._waiting.record(batch, self._ledger.record(batch), requests)

    def refit_if_due(self, tick: int, now: float) -> None:
        if self._is_fitted and self._waiting.add_if_enough(tick, self.fit.model if self.fit else None):
            evidence = self._ledger.evidence(tick, now)
            if fit := fit_candidates(self._waiting.examples, evidence, self.fit, is_catalog=True):
                self.fit = fit
                self.ranker.use(fit.model, fit.stopped)
