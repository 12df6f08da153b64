"""Who gets which of a catalogue's candidates: the holdout first, then a pinned arm, and else the policy."""

from collections.abc import Container, Sequence

import numpy as np

from afterpull_policies.decide.offer_counts import OfferCounts
from afterpull_policies.decide.ranking import Asked, Ranked, Ranker
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.contexts import NO_FEATURES
from afterpull_policies.inference.arm_guardrails import Stops

from ..commit.group import Group
from ..commit.shards import Shards
from ..commit.transaction import Transaction
from ..experiments.eligibility import candidates_of
from ..fitting.learner import Learner
from ..schema.messages import Preview, Selection
from ..store.experiment import Experiment
from .visits import Visit, choose_side, control_order, note_floor, visits_of


class CatalogDecider:
    """One edition's ranker, for all its shards. It decides by the latest fit, and keeps no state in the store."""

    def __init__(
        self, shards: Shards, experiment: Experiment, learner: Learner, counts: OfferCounts, rng: np.random.Generator
    ) -> None:
        definition = experiment.definition
        self.experiment = experiment
        self._shards, self._learner, self._counts, self._rng = shards, learner, counts, rng
        self._ranker = Ranker(rng, counts, learns=POLICIES[definition.policy].learns, floor=definition.explore_floor)
        self._stops: Stops | None = None

    async def stopped(self) -> Container[str]:
        await self._take_up_model()
        return self._ranker.stopped

    async def prepare(self, transaction: Transaction, count: int, now_ms: int) -> int:
        """Returns the step of the next pulls."""
        await self._take_up_model()
        await self._shards.catch_up(self.experiment)
        self._counts.note_served(served := self._shards.counts(transaction, self.experiment).served)
        return self.experiment.rules.step_after(served)

    async def save_state(self, group: Group) -> None:
        pass

    def visits(self, request: Selection) -> list[Visit]:
        return visits_of(self.experiment, request, None, candidates_of(self.experiment, request), self._rng)

    def assign(self, visits: Sequence[Visit]) -> None:
        holdout, treated = self.experiment.definition.holdout, dict[int, list[Visit]]()  # by the `id` of the request
        for visit in visits:
            assert visit.candidates
            arms = visit.candidates.arms
            if holdout and (holdout.arm is None or holdout.arm in arms):
                choose_side(self.experiment, visit, self._rng)
            if visit.held:
                order = control_order(self.experiment, arms)[: visit.request.slots or 1]
                _give([visit], Ranked.fixed(list(map(arms.index, order)), len(arms)))
            else:
                treated.setdefault(id(visit.request), []).append(visit)
        asked = [
            self._asked(first.request, first.candidates)._replace(slots=first.request.slots, times=1 + len(others))
            for first, *others in treated.values()
            if first.candidates
        ]
        for alike, request, ranked in zip(treated.values(), asked, self._ranker.draw(asked), strict=True):
            _give(alike, ranked, is_pinned=request.pinned is not None)
            for visit in alike if (floor := self.experiment.definition.explore_floor) else ():
                note_floor(visit, floor, visit.pinned, int(np.count_nonzero(ranked.probabilities[-1])))

    def preview(self, request: Preview) -> dict[str, float]:
        candidates = candidates_of(self.experiment, request)
        (ranked,) = self._ranker.preview([self._asked(request, candidates)])
        return dict(zip(candidates.arms, ranked.probabilities[0].tolist(), strict=True))

    def _asked(self, request: Preview, candidates: Candidates) -> Asked:
        pinned = candidates.position(self.experiment.definition.pinned)
        return Asked(request.context or NO_FEATURES, candidates, pinned=pinned)

    async def _take_up_model(self) -> None:
        if not self._learner.knows(self.experiment) and not self._shards.home.is_away:
            await self._learner.refresh(self.experiment)
        self._ranker.use(features.fit.model if (features := self._learner.features) else None)
        if (stops := self._learner.stops) is not self._stops:
            self._stops, self._ranker.stopped = stops, stops.under(self.experiment.rules)


def _give(visits: list[Visit], ranked: Ranked, *, is_pinned: bool = False) -> None:
    propensities = ranked.probabilities[np.arange(len(ranked.probabilities)), ranked.positions]
    for visit, arms, chances in zip(visits, ranked.positions.tolist(), propensities.tolist(), strict=True):
        visit.arms, visit.propensities, visit.pinned = arms, chances, is_pinned
        visit.probabilities = list(ranked.probabilities) if visit.is_logged else []
