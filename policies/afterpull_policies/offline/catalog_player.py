"""The offline counterpart of a catalogue in the service: it keeps the evidence, refits, and obeys guardrails."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..decide.offer_counts import OfferCounts
from ..decide.ranking import Ranker
from ..decide.registry import POLICIES
from ..evidence.contexts import Request
from ..evidence.rules import Rules
from ..inference.arm_guardrails import Stops
from ..inference.candidates import CandidateFit, in_use
from ..inference.taught import fit_taught_candidates
from ..model.imported_examples import with_imported
from ..model.posterior import Posterior
from .history import Lesson
from .learner import Waiting
from .ledger import Batch, Ledger


class CatalogPlayer:
    """All arms are in one column of the ledger."""

    def __init__(self, rules: Rules, policy: str, seed: int, end: float, imports: Sequence[Lesson] = ()) -> None:
        self._learns, self._counts = POLICIES[policy].learns, OfferCounts()
        self._is_fitted = self._learns or bool(rules.guardrails)
        self.ranker = Ranker(np.random.default_rng(seed), self._counts, learns=self._learns, floor=rules.explore_floor)
        self.fit: CandidateFit | None = None
        self._stops, self._served = Stops(), 0
        self._ledger = Ledger(rules, 1, 1, end=end, table=True)
        self._waiting = Waiting(rules, seed, [it.sample for it in imports if it.sample])
        self._histories = [it.history for it in imports]

    def record(self, batch: Batch, requests: Sequence[Request]) -> None:
        self._served += len(requests)
        self._counts.note_served(self._served)
        if self._is_fitted:
            self._waiting.record(batch, self._ledger.record(batch), requests)

    def refit_if_due(self, tick: int, now: float) -> None:
        if self._is_fitted and self._waiting.add_if_enough(tick, self.ranker.model):
            examples, previous = self._waiting.examples, self.ranker.model
            posterior = Posterior(replace(self._ledger.evidence(tick, now), histories=self._histories))
            examples.arms = in_use(examples.arms, posterior.evidence, self._stops.arms)
            self._stops = self._stops.renewed(examples.arms, posterior)
            self.ranker.stopped = self._stops.arms
            if self._learns:
                taught = with_imported(examples, posterior, self._waiting.imported, previous)
                self.fit, examples.arms = fit_taught_candidates(taught, posterior, previous)
                self.ranker.use(self.fit.model if self.fit else None)
