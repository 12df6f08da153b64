"""The offline counterpart of the service's learner: it gathers one run's examples, and refits when enough are new."""

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.contexts import Context
from ..evidence.evidence import Evidence
from ..evidence.examples import EXAMPLE, LONG, PULL, SHORT, Examples
from ..model.context.learning import examples_between_fits, learn
from ..model.context.model import ContextModel
from .ledger import Batch


class Learner:
    def __init__(self, seed: int) -> None:
        self.model: ContextModel | None = None
        self.examples = Examples()
        self._rng = np.random.default_rng([seed, 2])
        # The examples that have yet to be added, when each is due, and the contexts that they refer to.
        self._waiting: list[np.ndarray] = []
        self._due: list[Floats] = []
        self._positions: dict[Context, int] = {}

    def record(self, batch: Batch, step: Ints, contexts: list[Context]) -> None:
        pulls = np.zeros(len(contexts), EXAMPLE)
        pulls["count"], pulls["arm"], pulls["time"], pulls["slot"] = 1, batch.arms[:, 0], batch.time, batch.slot
        pulls["step"], pulls["draw"] = step, self._rng.random(len(pulls))
        pulls["context"] = [self._positions.setdefault(context, len(self._positions)) for context in contexts]
        at_once = np.zeros(len(pulls))
        for kind, amount, due in (
            (PULL, at_once, at_once),
            (SHORT, batch.posted.short[:, 0], at_once),
            (LONG, batch.posted.long[:, 0], batch.due[:, 0]),
        ):
            rows = pulls[posted := ~np.isnan(amount)]
            rows["kind"], rows["amount"] = kind, amount[posted]
            self._waiting.append(rows)
            self._due.append(due[posted])

    def refit_if_due(self, tick: int, evidence: Evidence) -> bool:
        due = np.concatenate([[], *self._due])
        self._due = [due]
        if (is_due := due <= tick).sum() < examples_between_fits(self.examples.seen):
            return False
        rows, contexts = np.concatenate(self._waiting), list(self._positions)
        self.examples.add(rows[is_due], contexts)
        later = rows[~is_due]
        used, later["context"] = np.unique(later["context"], return_inverse=True)
        self._waiting, self._due = [later], [due[~is_due]]
        self._positions = {contexts[old]: new for new, old in enumerate(used.tolist())}
        self.model = learn(self.examples, evidence, self.model)
        return True
