"""Playing a policy in an environment, many seeded runs at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..decide.chooser import Chooser, Draw
from ..decide.decision import Decision
from ..decide.policy import State, refit_interval
from ..evidence.cells import offers_per_step
from ..evidence.contexts import NO_FEATURES, Context, Request, offer_bytes
from ..evidence.entries import NO_SLOT, offer_of, set_of_arms
from ..evidence.evidence import Evidence
from ..evidence.features import encode_features
from ..evidence.rules import STEP_SCALE_PER_ARM, Rules
from ..inference.guardrails import stopped_after
from ..model.context.model import ContextModel
from .baselines import BASELINES, OFFLINE_POLICIES
from .environment import Environment, Rewards, Visits, changing, further_signals
from .history import Lesson
from .learner import Learner
from .ledger import Batch, Ledger

# Unless a simulation is exact, rounds share their evidence, as requests do in a group commit. It is then
# out of date by at most a thousandth of the run so far.
_ROUNDS_PER_SHARED_ROUND = 1_000
_MOST_SHARED_ROUNDS = 64
_ROUNDS_SAMPLED = 1_000


class Stretch(NamedTuple):
    """Some consecutive rounds. Arrays have a row per slot of each round, and a column per run."""

    first_round: int
    arms: Ints
    propensities: Floats
    posted: Rewards
    visits: Visits


class Simulator:
    """Plays one policy. `upload_every` holds long rewards back until the next multiple of that many rounds."""

    def __init__(
        self,
        environment: Environment,
        policy: str,
        runs: int,
        seed: int,
        *,
        exact: bool = False,
        table: bool = False,
        upload_every: int | None = None,
        imports: Sequence[Lesson] = (),
    ) -> None:
        self._histories, imported = [it.history for it in imports], [it.sample for it in imports if it.sample]
        self._environment = changing(environment)
        self._rounds = environment.rounds
        self._runs, self._arms = runs, len(environment.arm_names)
        self._upload_every = upload_every or getattr(environment, "upload_every", None)
        self._rules = rules_of(environment, self._arms, self._upload_every)
        self._rng = np.random.default_rng([seed, 1])
        self._policy = OFFLINE_POLICIES[policy]
        self._chooser = Chooser(self._policy, State.initial(runs, self._arms), np.random.default_rng(seed))
        # Baselines stand for other services: they get no lag from afterpull's cohorts.
        self._by_cohort = policy not in BASELINES
        self._ledger = Ledger(
            self._rules,
            runs,
            self._arms,
            end=environment.rounds,
            table=table or self._policy.reads_table or bool(self._rules.guardrails),
            close_by_cohort=self._by_cohort,
        )
        self._learner = (
            Learner(self._rules, seed, imported) if runs == 1 and learns_contexts(environment, policy) else None
        )
        self._has_slates = bool(slots := list(getattr(environment, "slots", ())))
        self.slots: Floats = np.array(slots or [1.0])  # each one's factor
        self._exact = exact
        self.stopped: dict[int, int] = {}  # as `stopped_after` gives them. Only a lone run obeys them
        self._next_guard = 0
        self.round = 0

    @property
    def is_over(self) -> bool:
        return self.round >= self._rounds

    @property
    def context_model(self) -> ContextModel | None:
        return self._learner.model if self._learner else None

    def evidence(self) -> Evidence:
        model = self.context_model
        evidence = self._ledger.evidence(self.round, self.round)
        return replace(evidence, audience=model.audience if model else None, histories=self._histories)

    def stretches(self, longest: int | None = None) -> Iterator[Stretch]:
        """`longest` lets a study look at the evidence more often than the policy does."""
        while not self.is_over:
            end = min(self.round + self._unchanging_rounds(), self._rounds)
            evidence = self.evidence()
            if self._learner and self._learner.refit_if_due(self.round, evidence):
                self._chooser.use(self._learner.model)
                evidence = self.evidence()
            if self._rules.guardrails and self._runs == 1 and self.round >= self._next_guard:
                self._guard(evidence)
            self._chooser.observe(evidence, (end - self.round) * len(self.slots))
            while self.round < end:
                yield self._play(min(end - self.round, longest - self.round % longest if longest else end))

    def _guard(self, evidence: Evidence) -> None:
        self._next_guard = self.round + refit_interval(self.round, self._arms)
        if (stopped := stopped_after(evidence, self.stopped)) != self.stopped:
            self.stopped = stopped
            if self._policy.sweeps and len(self.stopped) < self._arms:  # a stopped arm may have eliminated the others
                state = State.initial(1, self._arms)
                state.active[:, list(stopped)] = False
                self._chooser.adopt(state)

    def _allowed(self, eligible: Bools | None, count: int) -> Bools | None:
        if not self.stopped:
            return eligible
        rank = np.full((count, self._arms), np.inf)  # a stopped arm fills a slot only if no other can
        rank[:, list(self.stopped)] = range(len(self.stopped))
        ranks = rank if eligible is None else np.where(eligible, rank, -1)
        return np.asarray(ranks >= np.sort(ranks, axis=1)[:, -len(self.slots), None])

    def _unchanging_rounds(self) -> int:
        shared = 1 if self._exact else min(self.round // _ROUNDS_PER_SHARED_ROUND, _MOST_SHARED_ROUNDS)
        rounds = self._policy.pulls_between_refits(self.round, self._arms) or max(shared, 1)
        return min(rounds, math.ceil(self._rules.cohort_width)) if self._by_cohort else rounds

    def _play(self, count: int) -> Stretch:
        first, slots = self.round, len(self.slots)
        visits = self._environment.visits(first, count, self._rng)
        contexts = list(map(encode_features, visits.contexts)) if visits.contexts and self._learner else None
        eligible = self._allowed(visits.eligible, count)
        draw, offer = self._draw(count, eligible, contexts)
        arms, propensities = draw.arms.reshape(self._runs, -1).T, draw.propensities.reshape(self._runs, -1).T
        posted = self._environment.pull_for(visits, first, arms, self._rng).as_posted(self._rules)
        time = np.arange(first, first + count, dtype=float).repeat(slots)
        due, lag = posting_times(time, posted, self._upload_every)
        slot = np.tile(np.arange(slots) + NO_SLOT + self._has_slates, count)
        step = self._ledger.record(
            batch := Batch(arms, propensities, posted, due, lag, time, offer.repeat(slots), slot)
        )
        if self._learner:
            offers = [b""] * count if eligible is None else list(map(offer_bytes, eligible))
            requests = map(Request, contexts or [NO_FEATURES] * count, offers, set_of_arms(offer).tolist())
            self._learner.record(batch, step, [request for request in requests for _ in range(slots)])
        self.round += count
        return Stretch(first, arms, propensities, posted, visits)

    def _draw(self, count: int, eligible: Bools | None, contexts: list[Context] | None) -> tuple[Draw, Ints]:
        """Arms and propensities shaped (runs, rounds, slots), and each round's offer."""
        shape = (self._runs, count, len(self.slots))
        draw, offer = Draw(np.empty(shape, np.int64), np.empty(shape)), np.empty(count, np.int64)
        if eligible is not None and self._runs == 1 and self._chooser.mixes_offers and not self._has_slates:
            offer[:] = [offer_of(subset.tobytes()) for subset in eligible]
            arms, propensities = self._chooser.draw(count, Decision(eligible))
            return Draw(arms.reshape(shape), propensities.reshape(shape)), offer
        subsets, of_round = (
            ([None], np.zeros(count)) if eligible is None else np.unique(eligible, axis=0, return_inverse=True)
        )
        for number, subset in enumerate(subsets):
            rounds = np.flatnonzero(of_round == number)
            theirs = contexts and [contexts[at] for at in rounds.tolist()]
            decision = Decision(None if subset is None else subset[None], theirs, len(self.slots))
            drawn = (self._chooser.draw_slates if self._has_slates else self._chooser.draw)(len(rounds), decision)
            draw.arms[:, rounds], draw.propensities[:, rounds] = (
                it.reshape(self._runs, len(rounds), -1) for it in drawn
            )
            offer[rounds] = offer_of(b"" if subset is None else subset.tobytes(), self._chooser.personalises(decision))
        return draw, offer


def rules_of(environment: Environment, columns: int, upload_every: int | None) -> Rules:
    return Rules(
        kappa=environment.kappa,
        unreported=environment.unreported,
        horizon=environment.rounds,
        window=environment.window or environment.rounds,
        grace=upload_every or 0,
        refundable_for=environment.rounds,
        step_scale=STEP_SCALE_PER_ARM * columns,
        signals=further_signals(environment),
    )


def posting_times(time: Floats, posted: Rewards, upload_every: int | None) -> tuple[Floats, Floats]:
    """The first round that knows each long reward, and how long it has waited for its upload."""
    known = time[:, None] + posted.delay + 1
    due = np.ceil(known / upload_every) * upload_every if upload_every else known
    return due, np.subtract(due, known, out=np.zeros_like(due), where=np.isfinite(due))


def learns_contexts(environment: Environment, policy: str) -> bool:
    """Each run then has a context model of its own."""
    if not OFFLINE_POLICIES[policy].reads_context:
        return False
    visits = changing(environment).visits(0, min(environment.rounds, _ROUNDS_SAMPLED), np.random.default_rng(0))
    offers = 0 if visits.eligible is None else len(np.unique(visits.eligible, axis=0))
    return visits.contexts is not None or offers > offers_per_step(len(environment.arm_names))
