"""From a policy's probabilities to pulls, with their exact propensities.

The service, the simulator and replay all decide through a `Chooser`. It adds what holds for every policy:
the exploration floor, the limit on new arms, shuffled sweeps, and reuse of a costly assessment.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, cast

import numpy as np

from ..arrays import Bools, Floats, Ints, evenly, search_rows, total
from ..evidence.contexts import Context
from ..evidence.evidence import Evidence
from ..model.beliefs import Beliefs
from ..model.context.model import DRAWS, ContextModel
from .boosts import boosted
from .decision import ANY_ARM, Decision, Factors
from .policy import Policy, State
from .slates import BLIND_DEVIATION, Slates, slates_of
from .sweep import Sweep, deal

# An arm added later stays capped while most of its pulls are unanswered, up to this much evidence.
PROVEN_AFTER = 1_000
_NEW_ARM_SHARES = 2.0
_VISITOR_ARMS_AT_ONCE = 20_000
_HURRIED_INTERVALS, _HURRIED_GROWTH = 6, 0.12  # a hurried refit is put off by no more than either
_OVERDUE_GROWTH = 0.25
_FEW_REWARDS, _FEW_PULLS = 10, 50


class Draw(NamedTuple):
    arms: Ints  # (runs, count)
    propensities: Floats


class _Stretch(NamedTuple):
    """Consecutive pulls that share one probability vector."""

    arms: Ints
    probabilities: Floats


class _Listed(NamedTuple):
    """One run's probabilities as lists, since a few pulls are drawn far sooner without numpy."""

    of: Floats
    probabilities: list[float]
    cumulative: list[float]


class Progress(NamedTuple):
    """How far an experiment has come. Pulls and rewards are those of an average run."""

    pulls: float
    rewards: float
    time: float


class Chooser:
    """Draws pulls whose propensities are the very probabilities that they were drawn with.

    Call `observe` with the evidence, then `draw` or `probabilities`. `state` is the policy's next state.
    """

    def __init__(
        self, policy: Policy[Any], state: State, rng: np.random.Generator, added_later: Bools | None = None
    ) -> None:
        self.policy = policy
        self.state = state
        self._rng = rng
        self._added_later = added_later if policy.learns else None
        self._runs, self._arms = state.active.shape
        self._rows = np.arange(self._runs)[:, None]
        self._sweep = Sweep(self._runs, self._arms)
        self._assessed: Progress | None = None  # None if the assessment cannot be used again
        self._interval = self._longest_use = 0.0
        self._assessment: Any = None
        self._for_any_arm: Floats | None = None
        self._listed: _Listed | None = None
        self._unproven: Bools | None = None
        self._floor = 0.0
        self._context_model: ContextModel | None = None

    def adopt(self, state: State) -> None:
        """Take over the shared state. A sweep that began under another one is dropped."""
        if state is not self.state and not all(map(np.array_equal, state, self.state)):
            self._sweep.left[:], self._for_any_arm = 0, None
        self.state = state

    def use(self, context_model: ContextModel | None) -> None:
        """Personalise with this model of the arms, if the policy can."""
        if self.policy.reads_context and context_model is not self._context_model:
            self._context_model, self._assessed = context_model, None

    @property
    def uses_contexts(self) -> bool:
        return self._context_model is not None and bool(self._context_model.design.terms)

    @property
    def mixes_offers(self) -> bool:
        """Whether each pull of one `draw` may have its own eligible arms."""
        return self.policy.fills_slates and not self.uses_contexts

    def is_stale(self, progress: Progress, count: int, *, hurried: bool = False) -> bool:
        """Whether `count` more pulls need a new assessment. If the caller is `hurried`, an assessment serves longer."""
        if (assessed := self._assessed) is None:
            return True
        interval = self._interval
        if hurried:
            interval = max(min(_HURRIED_INTERVALS * interval, _HURRIED_GROWTH * assessed.pulls), interval)
        # Steady traffic seldom brings three rewards per pull; more is a bulk upload, worth a look at once.
        return (
            progress.pulls + count > assessed.pulls + interval
            or progress.rewards > assessed.rewards + 3 * interval + _FEW_REWARDS
            or progress.time >= assessed.time + self._longest_use
        )

    def is_overdue(self, progress: Progress) -> bool:
        """Whether so much has happened that a stale assessment must not serve on, whatever a new one costs."""
        return (assessed := self._assessed) is None or (
            progress.rewards > (1 + _OVERDUE_GROWTH) * assessed.rewards + _FEW_REWARDS
            or progress.pulls > (1 + _OVERDUE_GROWTH) * assessed.pulls + _FEW_PULLS
        )

    def observe(self, evidence: Evidence, count: int = 1) -> None:
        if self._assessed is None or self.is_stale(self._progress(evidence), count):
            self.accept(evidence, self.assess(evidence))

    def assess(self, evidence: Evidence) -> Any:
        """The costly half of `observe`. It changes nothing here, so it may run on another thread."""
        return self.policy.assess(evidence, self._rng)

    def accept(self, evidence: Evidence, assessment: Any, progress: Progress | None = None) -> None:
        """`progress` is for where the evidence lacks some of what `is_stale` will be told of."""
        self._assessment, self._for_any_arm = assessment, None
        self._floor = evidence.rules.explore_floor
        if self.policy.pulls_between_refits(0, self._arms):
            self._assessed, self._longest_use = progress or self._progress(evidence), evidence.rules.cohort_width
            self._interval = self.policy.pulls_between_refits(self._assessed.pulls, self._arms)
        if self._added_later is not None:
            observed = self.policy.observed(self._assessment)
            unproven = self._added_later & (observed < np.clip(evidence.totals.pulls / 2, 1, PROVEN_AFTER))
            self._unproven = unproven if unproven.any() else None

    def probabilities(self, decision: Decision = ANY_ARM) -> Floats:
        """Each arm's probability of being drawn next, floor included: for each run, context or offer."""
        eligible = decision.eligible
        if not self.personalises(decision):
            return self._floored(self._propose(self._assessment, eligible), eligible)
        parts = [self._propose(beliefs, eligible)[visitor] for beliefs, visitor in self._for_visitors(decision)]
        return self._floored(np.vstack(parts), eligible)

    def draw(self, count: int = 1, decision: Decision = ANY_ARM) -> Draw:
        """The next `count` pulls of each run, all from the same evidence."""
        eligible = decision.eligible
        if self.personalises(decision) or (eligible is not None and len(eligible) > self._runs):
            probabilities = self.probabilities(decision)
            arms = self._sample(probabilities, 1)
            return Draw(arms.T, np.take_along_axis(probabilities, arms, axis=1).T)
        draws = [self._explore(stretch, eligible) for stretch in self._stretches(count, eligible)]
        return draws[0] if len(draws) == 1 else Draw(*(np.hstack(part) for part in zip(*draws, strict=True)))

    def draw_plain(self) -> tuple[int, float]:
        """As `draw` of one pull among all arms, in one run and with no floor. The result is the same."""
        if self._for_any_arm is None:
            arms, propensities = self.draw()
            return arms.item(), propensities.item()
        if (listed := self._listed) is None or listed.of is not self._for_any_arm:
            probabilities = self._for_any_arm[0]
            listed = self._listed = _Listed(self._for_any_arm, probabilities.tolist(), probabilities.cumsum().tolist())
        arm = bisect_right(listed.cumulative, self._rng.random() * listed.cumulative[-1])
        return arm, listed.probabilities[arm]

    def draw_slates(self, count: int, decision: Decision) -> Draw:
        """The next `count` slates of each run, shaped (runs, count, slots). Too few arms make shorter ones."""
        if not self.personalises(decision):
            return Draw(*self._slates(self._assessment, decision).sample(count, self._rng))
        parts = [slates.sample(1, self._rng) for slates in self._slates_for_visitors(decision)]
        return Draw(*(np.vstack(part).swapaxes(0, 1) for part in zip(*parts, strict=True)))

    def slot_probabilities(self, decision: Decision) -> Floats:
        """(runs or contexts, slots, arms)"""
        if not self.personalises(decision):
            return self._slates(self._assessment, decision).probabilities(self._arms)
        return np.vstack([slates.probabilities(self._arms) for slates in self._slates_for_visitors(decision)])

    def personalises(self, decision: Decision) -> bool:
        return decision.factors is not None or (self.uses_contexts and decision.contexts is not None)

    def _for_visitors(self, decision: Decision) -> Iterator[tuple[Beliefs, Ints]]:
        """In parts of a bounded size: beliefs for the distinct requests, and which of them each visitor has."""
        assert decision.contexts
        requests = list(zip(decision.contexts, decision.factors or repeat(None), strict=False))
        for start in range(0, len(requests), at_once := max(_VISITOR_ARMS_AT_ONCE // self._arms, 1)):
            distinct: dict[tuple[Context, Factors | None], int] = {}
            visitor = np.array([distinct.setdefault(it, len(distinct)) for it in requests[start : start + at_once]])
            yield self._beliefs_for([it for it, _ in distinct], [it for _, it in distinct if it]), visitor

    def _beliefs_for(self, contexts: list[Context], factors: list[Factors]) -> Beliefs:
        model, beliefs = self._context_model, cast(Beliefs, self._assessment)
        if model and self.uses_contexts:
            log_effects, costs = model.log_effects(design := model.design_of(contexts)), model.cost_factors(design)
        else:
            log_effects, costs = np.zeros((len(contexts), self._arms, DRAWS), np.float32), None
        if not factors:
            return beliefs.for_visitors(log_effects, costs)
        gains, own_costs, boosts = np.array(
            [(it.gains, it.costs, it.log_boosts) for it in factors], np.float32
        ).swapaxes(0, 1)
        if beliefs.own_draws.shape[-1] == 1:
            beliefs = replace(beliefs, own_draws=self._blind_draws)
        log_effects += np.log(gains)[..., None]
        if beliefs.costs is None:
            return beliefs.for_visitors(log_effects + boosts[..., None], None)
        beliefs = beliefs.for_visitors(log_effects, own_costs * (1 if costs is None else costs))
        return replace(beliefs, own_draws=boosted(beliefs.draws, boosts), costs=None)

    @cached_property
    def _blind_draws(self) -> Floats:
        """Before any reward, so that a boost counts from the first pull but shuts no arm out."""
        return np.asarray(np.exp(BLIND_DEVIATION * self._rng.standard_normal((1, self._arms, DRAWS), np.float32)))

    def _slates_for_visitors(self, decision: Decision) -> Iterator[Slates]:
        for beliefs, visitor in self._for_visitors(decision):
            slates = self._slates(beliefs, decision)
            yield slates._replace(drawn=slates.drawn[visitor])

    def _slates(self, assessment: Any, decision: Decision) -> Slates:
        offered = np.arange(self._arms) if decision.eligible is None else np.flatnonzero(decision.eligible)
        unproven = None if self._unproven is None else self._unproven[0]
        return slates_of(self.policy.beliefs(assessment), offered, decision, unproven, self._floor, self._runs)

    def _progress(self, evidence: Evidence) -> Progress:
        totals = evidence.totals
        pulls, rewards = totals.served.sum(), totals.posted.sum()
        return Progress(pulls / self._runs, rewards / self._runs, evidence.now)

    def _stretches(self, count: int, eligible: Bools | None) -> list[_Stretch]:
        if self._unproven is None:
            if self.policy.sweeps and eligible is None:
                return [self._continue_sweep(count)]
            if count > 1 and self._runs == 1 and (rounds := self.policy.rounds(self._assessment, eligible, count)):
                return [_Stretch(deal(arms, pulls, self._rng), evenly(arms)) for arms, pulls in rounds]
        probabilities = self._propose(self._assessment, eligible)
        return [_Stretch(self._sample(probabilities, count), probabilities)]

    def _propose(self, assessment: Any, eligible: Bools | None) -> Floats:
        is_reusable = eligible is None and assessment is self._assessment and self.policy.fills_slates
        if is_reusable and self._for_any_arm is not None:
            return self._for_any_arm
        self.state = self.policy.advance(assessment, self.state, eligible)
        wanted = self.policy.probabilities(assessment, self.state, eligible)
        if self._unproven is not None:
            wanted = self._capped(assessment, wanted, self._unproven, eligible)
        if is_reusable:
            self._for_any_arm = wanted
        return wanted

    def _capped(self, assessment: Any, wanted: Floats, unproven: Bools, eligible: Bools | None) -> Floats:
        """Give a new arm twice an old arm's even share until it has evidence, and no more while it is thin."""
        offered = np.ones_like(unproven) if eligible is None else eligible
        new = offered & unproven & self.state.active
        old = offered & ~new
        any_old = old.any(axis=-1, keepdims=True)
        limit = _NEW_ARM_SHARES * new / total(_NEW_ARM_SHARES * new + old)
        unseen = self.policy.observed(self._assessment) < 1
        granted = np.where(unseen, limit, np.minimum(wanted, limit))
        among_old = self.policy.probabilities(assessment, self.state, np.where(any_old, old, offered))
        return np.where(any_old & new.any(axis=-1, keepdims=True), granted + (1 - total(granted)) * among_old, wanted)

    def _continue_sweep(self, count: int) -> _Stretch:
        finishing = self._sweep.left < count
        if finishing.any():
            self._sweep.line_up(count, self._between_sweeps(finishing), self._rng)
        return _Stretch(self._sweep.take(count), self._sweep.probabilities)

    def _between_sweeps(self, finished: Bools) -> Floats:
        following = self.policy.advance(self._assessment, self.state, None)
        if following is not self.state:
            self.state = State(*(np.where(finished, *pair) for pair in zip(following, self.state, strict=True)))
        return self.policy.probabilities(self._assessment, following, None)

    def _sample(self, probabilities: Floats, count: int) -> Ints:
        cumulative = probabilities.cumsum(axis=-1)
        if len(cumulative) == 1:
            arms: Ints = cumulative[0].searchsorted(self._rng.random((1, count)) * cumulative[0, -1], side="right")
            return arms
        spots = self._rng.random((len(cumulative), count)) * cumulative[:, -1:]
        return search_rows(cumulative, np.arange(len(cumulative))[:, None], spots)

    def _explore(self, stretch: _Stretch, eligible: Bools | None) -> Draw:
        arms, probabilities = stretch
        if self._floor:
            anywhere = self._sample(self._even(eligible), arms.shape[1])
            arms = np.where(self._rng.random(arms.shape) < self._floor, anywhere, arms)
        return Draw(arms, self._floored(probabilities, eligible)[self._rows, arms])

    def _floored(self, probabilities: Floats, eligible: Bools | None) -> Floats:
        if not self._floor:
            return probabilities
        return (1 - self._floor) * probabilities + self._floor * self._even(eligible)

    def _even(self, eligible: Bools | None) -> Floats:
        return evenly(np.ones_like(self.state.active) if eligible is None else eligible)
