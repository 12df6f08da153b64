"""Who gets which listed arm: the holdout first, then a pinned arm, and else the policy among those not stopped."""

from collections.abc import Sequence

import numpy as np

from afterpull_policies.decide.boosts import log_boosts
from afterpull_policies.decide.chooser import Chooser, Draw
from afterpull_policies.decide.decision import Decision, Factors
from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.contexts import NO_FEATURES
from afterpull_policies.model.features.model import FeatureModel

from ..experiments.eligibility import Offer, is_offered, mask_of, offer_of, without_stopped
from ..schema.messages import Preview, Selection
from ..schema.problems import Problem
from ..store.experiment import Experiment
from .visits import Visit, choose_side, control_order, note_floor, visits_of

_ANY_OFFER = "any"
_FEW_VISITS = 16  # more are drawn sooner together


class Assigner:
    def __init__(self, experiment: Experiment, chooser: Chooser, rng: np.random.Generator) -> None:
        self.features: FeatureModel | None = None
        self._experiment, self._chooser, self._rng = experiment, chooser, rng

    def visits(self, request: Selection) -> list[Visit]:
        experiment = self._experiment
        if request.slots and not self._chooser.policy.fills_slates:
            policy = experiment.definition.policy
            raise Problem("invalid", f"The policy {policy} cannot fill slates. Use thompson or uniform.")
        return visits_of(experiment, request, offer_of(experiment, request), self._live_candidates(request), self._rng)

    def assign(self, visits: Sequence[Visit]) -> None:
        experiment, chooser = self._experiment, self._chooser
        definition, mixes_offers = experiment.definition, chooser.mixes_offers
        alike: dict[object, list[Visit]] = {}
        allowed: dict[int, Offer] = {}  # by the `id` of the request, whose visits all have one offer
        for visit in visits:
            has_factors = self._has_factors(visit.candidates)
            visit.personalised = has_factors or (experiment.contextual and chooser.uses_contexts)
            if definition.holdout or definition.pinned:
                self._fix(visit)
            if experiment.stopped and not visit.held:
                if id(visit.request) not in allowed:
                    allowed[id(visit.request)] = without_stopped(experiment, visit.offer)
                visit.offer = allowed[id(visit.request)]
            slots, offer = visit.request.slots, visit.offer
            if len(visit.arms) < self._length(visit):
                is_mixed = mixes_offers and not (slots or has_factors or visit.is_logged)
                offered = offer and (_ANY_OFFER if is_mixed else tuple(offer))
                kind = slots, offered, len(visit.arms), has_factors, visit.is_logged and id(visit.request)
                alike.setdefault(kind, []).append(visit)
        for undecided in alike.values():
            taken = len(undecided[0].arms)
            self._draw(undecided)
            for visit in undecided if definition.explore_floor else ():
                note_floor(visit, definition.explore_floor, taken, len(visit.offer or experiment.live) - taken)

    def preview(self, request: Preview) -> dict[str, float]:
        experiment, arms = self._experiment, self._experiment.definition.arms
        eligible, pinned = offer_of(experiment, request), experiment.definition.pinned
        candidates, context = self._live_candidates(request), request.context or NO_FEATURES
        factors = [self._factors(context, candidates)] if candidates and self._has_factors(candidates) else None
        decision = Decision(mask_of(experiment, [without_stopped(experiment, eligible)]), [context], factors=factors)
        probabilities = self._chooser.probabilities(decision)[0]
        if is_offered(experiment, pinned, eligible):
            probabilities = np.array([float(arm == pinned) for arm in arms])
        found = zip(arms, probabilities.tolist(), strict=True)
        return {arm: it for arm, it in found if is_offered(experiment, arm, eligible)}

    def _live_candidates(self, request: Preview) -> Candidates | None:
        candidates, live = request.candidates, self._experiment.position_of
        return candidates and candidates.at([at for at, arm in enumerate(candidates.arms) if arm in live])

    def _length(self, visit: Visit) -> int:
        return min(visit.request.slots, len(visit.offer or self._experiment.live)) if visit.request.slots else 1

    def _fix(self, visit: Visit) -> None:
        """Fill the slots that the policy has no say in."""
        experiment, position_of = self._experiment, self._experiment.position_of
        holdout, pinned = experiment.definition.holdout, experiment.definition.pinned
        visit.pinned = is_offered(experiment, pinned, visit.offer)
        if visit.pinned:
            visit.arms = [position_of[str(pinned)]]
        if holdout and (holdout.arm is None or is_offered(experiment, holdout.arm, visit.offer)):
            choose_side(experiment, visit, self._rng)
        if visit.held:
            order = control_order(experiment, visit.request.arms or experiment.definition.arms)
            visit.arms = [position_of[arm] for arm in order if arm in position_of][: self._length(visit)]
        visit.propensities = [1.0] * len(visit.arms)
        if visit.is_logged:
            visit.probabilities = [(np.arange(len(position_of)) == at) * 1.0 for at in visit.arms]

    def _draw(self, visits: list[Visit]) -> None:
        """The visits have the same slots left to fill, and the same offer unless the chooser mixes offers."""
        chooser, first = self._chooser, visits[0]
        if len(visits) <= _FEW_VISITS and self._is_plain(first):
            for visit in visits:
                arm, propensity = chooser.draw_plain()
                visit.arms, visit.propensities = [arm], [propensity]
            return
        decision = self._decision(visits)
        if first.is_logged:  # so they are all of one request
            one = self._decision([first])
            by_slot = chooser.slot_probabilities(one)[0] if one.slots else chooser.probabilities(one)
            for visit in visits:
                visit.probabilities += list(by_slot)
        if first.is_logged and not chooser.policy.fills_slates:  # its state may have moved on since
            drawn = self._rng.choice(by_slot.size, len(visits), p=by_slot[0])
            draw = Draw(drawn, by_slot[0, drawn])
        else:
            draw = (chooser.draw_slates if decision.slots else chooser.draw)(len(visits), decision)
        for visit, arms, chances in zip(visits, *(it.reshape(len(visits), -1).tolist() for it in draw), strict=True):
            visit.arms += arms
            visit.propensities += chances

    def _is_plain(self, visit: Visit) -> bool:
        if visit.offer or visit.candidates or visit.arms or visit.request.slots or visit.personalised:
            return False
        return self._chooser.policy.fills_slates and not self._experiment.definition.explore_floor

    def _decision(self, visits: list[Visit]) -> Decision:
        experiment, first, offers = self._experiment, visits[0], [visit.offer for visit in visits]
        eligible = mask_of(experiment, offers[:1] if offers.count(first.offer) == len(offers) else offers)
        if first.arms:
            others = np.arange(len(experiment.live))[None] != first.arms[0]
            eligible = others if eligible is None else others & eligible
        contexts, factors = None, None
        # Once contexts are in use, a pull without one is an example too: of a visitor of whom nothing is known.
        if experiment.contextual or self._has_factors(first.candidates):
            contexts = [visit.request.context or NO_FEATURES for visit in visits]
        if contexts and self._has_factors(first.candidates):
            requests = {id(it.request): (context, it.candidates) for context, it in zip(contexts, visits, strict=True)}
            found = {
                key: self._factors(context, candidates) for key, (context, candidates) in requests.items() if candidates
            }
            factors = [found[id(visit.request)] for visit in visits]
        slots = first.request.slots and self._length(first) - len(first.arms)
        return Decision(eligible, contexts, slots, taken=len(first.arms), factors=factors)

    def _has_factors(self, candidates: Candidates | None) -> bool:
        if not (candidates and self._chooser.policy.reads_context):
            return False
        return bool(candidates.is_boosted or (self.features and any(candidates.features)))

    def _factors(self, context: bytes, candidates: Candidates) -> Factors:
        position_of, arms = self._experiment.position_of, len(self._experiment.live)
        factors = Factors(gains=np.ones(arms), costs=np.ones(arms), log_boosts=np.zeros(arms))
        positions = [position_of[arm] for arm in candidates.arms]
        if self.features and any(candidates.features):
            factors.gains[positions], costs = self.features.factors([context], [candidates])
            factors.costs[positions] = 1 if costs is None else costs
        if candidates.boosts:
            factors.log_boosts[positions] = log_boosts(candidates.boosts)
        return factors
