"""One pull or slate in the making, and whether its visitor is held out."""

import hashlib
import random
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.candidates import Candidates

from ..experiments.eligibility import Offer
from ..schema.messages import Selection
from ..store.experiment import Experiment
from ..store.record import NO_SIDE

_HOLDOUT_DRAW_BYTES = 6


@dataclass(slots=True)
class Visit:
    """A decider's `assign` fills in what it gets."""

    request: Selection
    offer: Offer = None
    candidates: Candidates | None = None
    is_logged: bool = False  # its records keep all the candidates
    arms: list[int] = field(default_factory=list)  # by slot: a position in the definition, or a catalogue's candidates
    propensities: list[float] = field(default_factory=list)
    probabilities: list[Floats] = field(default_factory=list)  # by slot and such a position, if it is logged
    held: bool = False
    side: int = NO_SIDE
    pinned: bool = False
    personalised: bool = False
    floor_slots: Container[int] = ()


def visits_of(
    experiment: Experiment, request: Selection, offer: Offer, candidates: Candidates | None, rng: np.random.Generator
) -> list[Visit]:
    if candidates is None:
        return list(map(Visit, [request] * request.count, repeat(offer)))
    are_logged = rng.random(request.count) < experiment.definition.log_candidates
    return [Visit(request, offer, candidates, is_logged) for is_logged in are_logged.tolist()]


def choose_side(experiment: Experiment, visit: Visit, rng: np.random.Generator) -> None:
    """For a visit that could be given the holdout's control."""
    holdout, sides = experiment.definition.holdout, experiment.sides
    assert holdout and sides
    visit.held = _holdout_draw(experiment, visit.request.unit, rng) < holdout.share
    visit.side = sides.control if visit.held else sides.treated


def note_floor(visit: Visit, floor: float, first_slot: int, arms: int) -> None:
    """For the slots that were drawn among so many arms.

    A draw is from the floor's mixture with the policy. Taking the part after the arm, by Bayes' rule, is the same as
    taking it first, and spares every sampler from reporting it.
    """
    luck, drawn = random.random(), range(first_slot, len(visit.arms))
    visit.floor_slots = [slot for slot in drawn if luck * visit.propensities[slot] < floor / arms]


def control_order(experiment: Experiment, arms: Sequence[str]) -> list[str]:
    """The control arm, if there is one, and then the others in the order given: that of the backend's own ranker."""
    holdout = experiment.definition.holdout
    return list(dict.fromkeys([holdout.arm, *arms] if holdout and holdout.arm else arms))


def _holdout_draw(experiment: Experiment, unit: str | None, rng: np.random.Generator) -> float:
    """A unit's draw from [0, 1) never changes, so a larger share keeps those who are already held out."""
    if unit is None:
        return rng.random()
    digest = hashlib.blake2b(unit.encode(), key=experiment.salt.encode(), digest_size=_HOLDOUT_DRAW_BYTES).digest()
    return float(int.from_bytes(digest) / 256**_HOLDOUT_DRAW_BYTES)
