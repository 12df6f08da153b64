"""Who gets which arm: the holdout first, then a pinned arm, and else the policy."""

import hashlib
from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Bools, Floats, Ints
from afterpull_policies.choosing.chooser import Chooser
from afterpull_policies.choosing.decision import Decision

from ..schema.messages import Selection
from ..storage.experiment import Experiment
from ..storage.record import NO_SIDE
from .eligibility import is_offered

_HOLDOUT_DRAW_BYTES = 6


class Assignment(NamedTuple):
    """Arrays have a row for each pull or slate. The first two have a column for each slot."""

    arms: Ints  # positions in the definition
    propensities: Floats
    held: Bools
    sides: Ints
    pinned: bool
    personalised: bool


def assign(
    experiment: Experiment,
    chooser: Chooser,
    requests: Sequence[Selection],
    decision: Decision,
    rng: np.random.Generator,
) -> Assignment:
    """`requests` has an entry for each pull or slate. All name the same eligible arms."""
    definition, eligible, count = experiment.definition, decision.eligible, len(requests)
    slots = min(decision.slots or 1, len(experiment.live) if eligible is None else int(eligible.sum()))
    arms, propensities = np.zeros((count, slots), np.intp), np.ones((count, slots))
    held, sides = np.zeros(count, bool), np.full(count, NO_SIDE)
    if (holdout := definition.holdout) and experiment.sides and is_offered(experiment, holdout.arm, eligible):
        held = _holdout_draws(experiment, requests, rng) < holdout.share
        sides = np.where(held, *experiment.sides)
        arms[held] = _control_slate(experiment, holdout.arm, requests[0].eligible, slots)
    treated = np.flatnonzero(~held)

    if pinned := is_offered(experiment, definition.pinned, eligible):
        arms[treated, 0] = position = experiment.position_of[str(definition.pinned)]
        others = (np.arange(len(experiment.live))[None] != position) & (True if eligible is None else eligible)
        decision = decision._replace(eligible=others, taken=1)
    if len(treated) and slots > decision.taken:
        contexts = decision.contexts and [decision.contexts[row] for row in treated.tolist()]
        decision = decision._replace(contexts=contexts, slots=decision.slots and slots - decision.taken)
        draw = (chooser.draw_slates if decision.slots else chooser.draw)(len(treated), decision)
        for whole, drawn in zip((arms, propensities), draw, strict=True):
            whole[treated, decision.taken :] = drawn.reshape(len(treated), -1)
    return Assignment(arms, propensities, held, sides, pinned, chooser.personalises(decision))


def _holdout_draws(experiment: Experiment, requests: Sequence[Selection], rng: np.random.Generator) -> Floats:
    """A unit's draw from [0, 1) never changes, so a larger share keeps those who are already held out."""
    draws, salt = rng.random(len(requests)), experiment.salt.encode()
    for row, request in enumerate(requests):
        if request.unit is not None:
            digest = hashlib.blake2b(request.unit.encode(), key=salt, digest_size=_HOLDOUT_DRAW_BYTES).digest()
            draws[row] = int.from_bytes(digest) / 256**_HOLDOUT_DRAW_BYTES
    return draws


def _control_slate(experiment: Experiment, control: str, eligible: Sequence[str] | None, slots: int) -> list[int]:
    """The control arm, then the others in the order given: so a backend can pass its existing ranking."""
    ranking = [control] if slots == 1 else dict.fromkeys(chain([control], eligible or experiment.definition.arms))
    return list(islice((experiment.position_of[arm] for arm in ranking if arm in experiment.position_of), slots))
