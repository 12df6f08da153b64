"""Run a policy over a log: it learns from the rows that match its choices, and is scored on all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Ints, total
from ..decide.chooser import Chooser
from ..decide.decision import Decision
from ..decide.policy import State
from ..evidence.cells import offers_per_step
from ..evidence.contexts import NO_FEATURES, Request, offer_bytes
from ..evidence.entries import ALL_ARMS, NO_SLOT
from .baselines import OFFLINE_POLICIES
from .estimators import Estimate, curve_ends
from .learner import Learner
from .ledger import Ledger
from .log import Log
from .off_policy import Evaluator
from .postings import LogPoster

_MOST_SHARED_ROWS = 256
_LOOKS_PER_REFIT = 2
_FIRST_OFFER = 4  # subsets get even numbers from here on, as `offer_of` would give them


@dataclass(frozen=True)
class PolicyValue:
    """One policy's mean long + κ · short per row. Curves have a row for each entry of `rows`."""

    value: float  # doubly robust
    interval: tuple[float, float]
    self_normalised: Estimate
    matched: int
    effective_rows: float
    mean_weight: float
    rows: Ints
    curve: list[Estimate]
    shares: Floats  # each arm's share of the policy's choices since the previous point
    gain: Estimate | None = None  # over the log's own value
    scored: int | None = None  # the rows that it was scored on, if only some have their candidates


def replay_policy(
    log: Log, policy: str, evaluator: Evaluator, seed: int, progress: Callable[[int], None] | None = None
) -> PolicyValue:
    player, ends = _Player(log, policy, seed), curve_ends(len(log))
    weights, intended = np.empty(len(log)), np.zeros((len(ends), log.slot_count, len(log.arm_names)))
    for point, (start, end) in enumerate(zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)):
        for rows in stretches(start, end):
            chances, wanted = player.step(rows)
            weights[rows] = chances / log.propensity[rows]
            intended[point] += wanted
        if progress:
            progress(end - start)
    curve, shares = evaluator.doubly_robust(weights, intended, ends), intended.sum(axis=1)
    self_normalised, support = evaluator.self_normalised(weights), evaluator.support(weights)
    gain = evaluator.gain(curve[-1].value, weights, ends)
    return PolicyValue(*curve[-1], self_normalised, player.matched, *support, ends, curve, shares / total(shares), gain)


def stretches(start: int, end: int) -> Iterator[slice]:
    """Rows that are decided on the same evidence, like a group commit: at most 0.5% of those so far."""
    while start < end:
        stop = min(start + min(max(start // 200, 1), _MOST_SHARED_ROWS), end)
        yield slice(start, stop)
        start = stop


class _Player:
    def __init__(self, log: Log, policy: str, seed: int) -> None:
        self.matched = 0
        self._log = log
        self._next_look = 0
        arms, chosen = len(log.arm_names), OFFLINE_POLICIES[policy]
        self._poster = LogPoster(log)
        self._ledger = Ledger(self._poster.rules, 1, arms, end=self._poster.time(-1), table=chosen.reads_table)
        self._chooser = Chooser(chosen, State.initial(1, arms), np.random.default_rng(seed))
        has_many_offers = log.subset is not None and log.subset.max() >= offers_per_step(arms)
        self._learner = (
            Learner(self._poster.rules, seed) if (log.contexts or has_many_offers) and chosen.reads_context else None
        )
        # Rejection sampling. The policy gets all the rows of an arm that the log has, but never more than it would
        # have pulled itself: it keeps a row with its own probability of that arm over the log's.
        self._hurdle = np.random.default_rng([seed, 1]).random(len(log)) * log.propensity

    def step(self, rows: slice) -> tuple[Floats, Floats]:
        """The policy's probability of each row's arm, and the sum of its probabilities by slot and arm."""
        log = self._log
        if rows.start >= self._next_look:
            self._look(rows.start)
        by_row = self.probabilities(rows)
        chances = by_row[np.arange(len(by_row)), log.arm[rows]]
        kept = rows.start + (self._hurdle[rows] < chances).nonzero()[0]
        if len(kept):
            self._learn_from(kept, np.minimum(chances[kept - rows.start], log.propensity[kept]))
        return chances, (log.slots[rows] == np.arange(log.slot_count)[:, None]) @ by_row

    def _look(self, row: int) -> None:
        """A costly policy waits for more rows, even where a short window would have it refit for every one."""
        log = self._log
        evidence = self._ledger.evidence(row, self._poster.time(row))
        if self._learner and self._learner.refit_if_due(row, evidence):
            self._chooser.use(self._learner.model)
        model = self._learner.model if self._learner else None
        self._chooser.observe(replace(evidence, audience=model.audience) if model else evidence)
        self._next_look = row + self._chooser.policy.pulls_between_refits(row, len(log.arm_names)) // _LOOKS_PER_REFIT

    def _learn_from(self, rows: Ints, chances: Floats) -> None:
        log = self._log
        self.matched += len(rows)
        offer = np.full(len(rows), ALL_ARMS) if log.subset is None else _FIRST_OFFER + 2 * log.subset[rows]
        step = self._ledger.record(batch := self._poster.batch(rows, chances, offer))
        if self._learner:
            self._learner.record(batch, step, list(map(self._request, rows.tolist(), offer.tolist())))

    def _request(self, row: int, offer: int) -> Request:
        log = self._log
        eligible = None if log.subset is None else log.eligible(int(log.subset[row]))
        return Request(
            log.contexts[row] if log.contexts else NO_FEATURES,
            b"" if eligible is None else offer_bytes(eligible),
            offer,
        )

    def probabilities(self, rows: slice) -> Floats:
        """(rows, arms): for each row's slot, among its eligible arms, given its context."""
        log, arms = self._log, self._log.arm[rows]
        if log.subset is None and log.slot is None and self._learner is None:
            return self._chooser.probabilities().repeat(len(arms), axis=0)
        slots, by_row = log.slots[rows], np.empty((len(arms), len(log.arm_names)))
        kinds = (slots != NO_SLOT) + (0 if log.subset is None else 2 * log.subset[rows])
        for kind in np.unique(kinds).tolist():
            these, (subset, is_slate) = np.flatnonzero(kinds == kind), divmod(kind, 2)
            contexts = [log.contexts[rows.start + at] for at in these.tolist()] if log.contexts else None
            decision = Decision(None if log.subset is None else log.eligible(subset), contexts, log.slot_count - 1)
            if is_slate:
                by_slot = self._chooser.slot_probabilities(decision)
                slot = np.minimum(slots[these] - 1, by_slot.shape[1] - 1)
                by_row[these] = by_slot[np.arange(len(these)) % len(by_slot), slot]
            else:
                by_row[these] = self._chooser.probabilities(decision)
        return by_row
