"""Which arms a request may get."""

from collections.abc import Collection, Container, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from afterpull_policies.arrays import Bools
from afterpull_policies.decide.ranking import sound_positions
from afterpull_policies.evidence.candidates import Candidates

from ..schema import limits
from ..schema.messages import Preview
from ..schema.problems import Problem, invalid_field
from ..store.experiment import Experiment

Offer: TypeAlias = list[int] | None  # ascending positions in the definition; None for all arms


class Offered(NamedTuple):
    arms: Collection[str]
    allowed: Collection[str]  # those of them that guardrails leave to the policy


def candidates_of(experiment: Experiment, request: Preview) -> Candidates:
    """In a catalogue."""
    if request.candidates:
        return request.candidates
    if not request.eligible:
        raise invalid_field("candidates", f"{experiment.name!r} is a catalogue, so send the arms to choose among.")
    if len(request.eligible) > limits.CANDIDATES:
        raise invalid_field("eligible", f"in a catalogue these are candidates, so the limit is {limits.CANDIDATES}.")
    return Candidates.plain(list(dict.fromkeys(request.eligible)))


def offer_of(experiment: Experiment, request: Preview) -> Offer:
    """A removed arm is passed over, since a backend may learn of a removal late."""
    if not (subset := request.arms):
        return None
    positions: set[Any] = set(map(experiment.position_of.get, subset))
    if None in positions:
        field = "candidates" if request.candidates else "eligible"
        for arm in subset:
            require_arm(experiment, arm, field)
        positions.remove(None)
        if not positions:
            raise invalid_field(field, "all of these arms have been removed. Name at least one live arm.")
    return sorted(positions)


def without_stopped(experiment: Experiment, offer: Offer) -> Offer:
    """A pinned arm stays. If all have been stopped, so does the last of them."""
    if not experiment.stopped:
        return offer
    arms, pinned = experiment.definition.arms, experiment.definition.pinned
    offered = range(len(arms)) if offer is None else offer
    if allowed := [at for at in offered if arms[at] not in experiment.stopped or arms[at] == pinned]:
        return offer if len(allowed) == len(offered) else allowed
    return [
        experiment.position_of[next(arm for arm in reversed(experiment.stopped) if is_offered(experiment, arm, offer))]
    ]


def offered_by(experiment: Experiment, request: Preview, stopped: Container[str]) -> Offered:
    """`stopped` are a catalogue's stopped arms."""
    definition = experiment.definition
    if definition.catalog:
        arms = (candidates := candidates_of(experiment, request)).arms
        sound = sound_positions(arms, stopped, candidates.position(definition.pinned))
        return Offered(set(arms), {arms[at] for at in sound})

    def named(offer: Offer) -> Collection[str]:
        return experiment.position_of if offer is None else {definition.arms[at] for at in offer}

    offer = offer_of(experiment, request)
    return Offered(named(offer), named(without_stopped(experiment, offer)))


def offer_problem(experiment: Experiment, request: Preview) -> Problem | None:
    """Why a select with these arms would be refused."""
    try:
        if experiment.definition.catalog:
            candidates_of(experiment, request)
        else:
            offer_of(experiment, request)
    except Problem as problem:
        return problem
    return None


def last_resort(experiment: Experiment) -> str | None:
    """The arm that is served because all have been stopped."""
    stopped = [arm for arm in experiment.stopped if arm in experiment.position_of]
    return stopped[-1] if experiment.is_stopped.all() else None


def mask_of(experiment: Experiment, offers: Sequence[Offer]) -> Bools | None:
    """A row for each offer. Either all of them are None, or none is."""
    if offers[0] is None:
        return None
    mask, listed = np.zeros((len(offers), len(experiment.live)), bool), list(filter(None, offers))
    mask[np.arange(len(offers)).repeat(list(map(len, listed))), list(chain.from_iterable(listed))] = True
    return mask


def require_arm(experiment: Experiment, arm: str, field: str) -> None:
    """One that the experiment has, or has had."""
    if arm not in experiment.column_of and not experiment.definition.catalog:
        raise invalid_field(field, f"{arm!r} is not an arm of {experiment.name!r}. Add it to arms first.")


def is_offered(experiment: Experiment, arm: str | None, offer: Offer) -> bool:
    return arm in experiment.position_of and (offer is None or experiment.position_of[str(arm)] in offer)
