"""Who gets which arm: the holdout first, then a pinned arm, and else the policy among the arms that are not stopped."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from afterpull_policies.decide.chooser import Chooser
from afterpull_policies.decide.decision import Decision
from afterpull_policies.evidence.contexts import NO_FEATURES

from ..experiments.eligibility import Offer, is_offered, mask_of, without_stopped
from ..schema.messages import Selection
from ..store.experiment import Experiment
from ..store.record import NO_SIDE

_HOLDOUT_DRAW_BYTES = 6
_ANY_OFFER = "any"


@dataclass(slots=True)
class Visit:
    """One pull or slate of a request. `assign` fills in what it gets."""

    request: Selection
    offer: Offer
    arms: list[int] = field(default_factory=list)  # for each slot, a position in the definition
    propensities: list[float] = field(default_factory=list)
    held: bool = False
    side: int = NO_SIDE
    pinned: bool = False
    personalised: bool = False


def assign(experiment: Experiment, chooser: Chooser, visits: Sequence[Visit], rng: np.random.Generator) -> None:
    definition, mixes_offers = experiment.definition, chooser.mixes_offers
    alike: dict[object, list[Visit]] = {}
    allowed: dict[int, Offer] = {}  # by the `id` of the request, whose visits all have one offer
    for visit in visits:
        visit.personalised = experiment.contextual and chooser.uses_contexts
        if definition.holdout or definition.pinned:
            _fix(experiment, visit, rng)
        if experiment.stopped and not visit.held:
            if id(visit.request) not in allowed:
                allowed[id(visit.request)] = without_stopped(experiment, visit.offer)
            visit.offer = allowed[id(visit.request)]
        slots, offer = visit.request.slots, visit.offer
        if len(visit.arms) < _length(experiment, visit):
            offered = offer and (_ANY_OFFER if mixes_offers and not slots else tuple(offer))
            alike.setdefault((slots, offered, len(visit.arms)), []).append(visit)
    for undecided in alike.values():
        _draw(experiment, chooser, undecided)


def _length(experiment: Experiment, visit: Visit) -> int:
    return min(visit.request.slots, len(visit.offer or experiment.live)) if visit.request.slots else 1


def _fix(experiment: Experiment, visit: Visit, rng: np.random.Generator) -> None:
    """Fill the slots that the policy has no say in."""
    holdout, pinned = experiment.definition.holdout, experiment.definition.pinned
    visit.pinned = is_offered(experiment, pinned, visit.offer)
    if visit.pinned:
        visit.arms = [experiment.position_of[str(pinned)]]
    if holdout and experiment.sides and is_offered(experiment, holdout.arm, visit.offer):
        visit.held = _holdout_draw(experiment, visit.request.unit, rng) < holdout.share
        visit.side = experiment.sides.control if visit.held else experiment.sides.treated
        if visit.held:
            visit.arms = _control_slate(experiment, holdout.arm, visit.request.eligible, _length(experiment, visit))
    visit.propensities = [1.0] * len(visit.arms)


def _draw(experiment: Experiment, chooser: Chooser, visits: list[Visit]) -> None:
    """The visits have the same slots left to fill, and the same offer unless the chooser mixes offers."""
    first, offers = visits[0], [visit.offer for visit in visits]
    eligible = mask_of(experiment, offers[:1] if offers.count(first.offer) == len(offers) else offers)
    if first.arms:
        eligible = (np.arange(len(experiment.live))[None] != first.arms[0]) & (True if eligible is None else eligible)
    # Once contexts are in use, a pull without one is an example too: of a visitor of whom nothing is known.
    contexts = [visit.request.context or NO_FEATURES for visit in visits] if experiment.contextual else None
    slots = first.request.slots and _length(experiment, first) - len(first.arms)
    decision = Decision(eligible, contexts, slots, taken=len(first.arms))
    draw = (chooser.draw_slates if slots else chooser.draw)(len(visits), decision)
    for visit, arms, propensities in zip(visits, *(it.reshape(len(visits), -1).tolist() for it in draw), strict=True):
        visit.arms += arms
        visit.propensities += propensities


def _holdout_draw(experiment: Experiment, unit: str | None, rng: np.random.Generator) -> float:
    """A unit's draw from [0, 1) never changes, so a larger share keeps those who are already held out."""
    if unit is None:
        return rng.random()
    digest = hashlib.blake2b(unit.encode(), key=experiment.salt.encode(), digest_size=_HOLDOUT_DRAW_BYTES).digest()
    return float(int.from_bytes(digest) / 256**_HOLDOUT_DRAW_BYTES)


def _control_slate(experiment: Experiment, control: str, eligible: Sequence[str] | None, slots: int) -> list[int]:
    """The control arm, then the others in the order given: so a backend can pass its existing ranking."""
    ranking = [control] if slots == 1 else dict.fromkeys(chain([control], eligible or experiment.definition.arms))
    return list(islice((experiment.position_of[arm] for arm in ranking if arm in experiment.position_of), slots))
