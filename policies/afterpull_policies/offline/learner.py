"""The offline counterpart of the service's learner: it gathers one run's examples, and refits when enough are new."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.contexts import Request
from ..evidence.evidence import Evidence
from ..evidence.examples import EXAMPLE, Examples
from ..evidence.rules import Rules
from ..evidence.signals import LONG, PULL, REFUND
from ..inference.taught import fit_taught_contexts
from ..model.context.learning import examples_between_fits, learn
from ..model.context.model import ContextModel
from ..model.features.model import FeatureModel
from ..model.features.offsets import add_examples
from ..model.imported_examples import ImportedSample, with_imported
from ..model.posterior import Posterior
from .ledger import Batch


class Waiting:
    """Holds examples back until they are due."""

    def __init__(self, rules: Rules, seed: int, imported: Sequence[ImportedSample] = ()) -> None:
        self._rules = rules
        self.imported, self._is_news = imported, bool(imported)
        self.examples = Examples()
        self._rng = np.random.default_rng([seed, 2])
        # The examples that have yet to be added, when each is due, and the requests that they refer to.
        self._waiting: list[np.ndarray] = []
        self._due: list[Floats] = []
        self._positions: dict[Request, int] = {}

    def record(self, batch: Batch, step: Ints, requests: Sequence[Request]) -> None:
        pulls = np.zeros(len(requests), EXAMPLE)
        pulls["kind"] = PULL
        pulls["count"], pulls["arm"], pulls["time"], pulls["slot"] = 1, batch.arms[:, 0], batch.time, batch.slot
        pulls["step"], pulls["draw"] = step, self._rng.random(len(pulls))
        pulls["context"] = [self._positions.setdefault(request, len(self._positions)) for request in requests]
        self._push(pulls, np.zeros(len(pulls)))
        for signal, (amount, due, _) in batch.signals(self._rules).items():
            rows = pulls[posted := ~np.isnan(amount[:, 0])]
            rows["kind"], rows["amount"] = LONG if signal == REFUND else signal, amount[posted, 0]
            if signal == REFUND:  # the reward is taken back, and one of 0 takes its place
                taken_back = rows.copy()
                taken_back["count"], rows["amount"] = -1, 0
                self._push(taken_back, due[posted, 0])
            self._push(rows, due[posted, 0])

    def _push(self, rows: np.ndarray, due: Floats) -> None:
        self._waiting.append(rows)
        self._due.append(due)

    def add_if_enough(self, tick: int, features: FeatureModel | None = None) -> bool:
        """Returns whether enough were due for a fit. `features` is the model that was fitted last."""
        if self._is_news:
            self._is_news = False
            return True
        due = np.concatenate([[], *self._due])
        self._due = [due]
        if (is_due := due <= tick).sum() < examples_between_fits(self.examples.seen):
            return False
        rows, requests = np.concatenate(self._waiting), list(self._positions)
        new = rows[is_due]
        used, new["context"] = np.unique(new["context"], return_inverse=True)
        add_examples(self.examples, new, [requests[at] for at in used.tolist()], self._rules, features)
        later = rows[~is_due]
        used, later["context"] = np.unique(later["context"], return_inverse=True)
        self._waiting, self._due = [later], [due[~is_due]]
        self._positions = {requests[old]: new for new, old in enumerate(used.tolist())}
        return True


class Learner(Waiting):
    model: ContextModel | None = None

    def refit_if_due(self, tick: int, evidence: Evidence) -> bool:
        if is_due := self.add_if_enough(tick):
            if self.imported:
                taught = with_imported(self.examples, cold := Posterior(evidence), self.imported, None)
                self.model = fit_taught_contexts(taught, self.examples, cold, self.model)
            else:
                self.model = learn(self.examples, evidence, self.model)
        return is_due
