"""What a shard knows of a request that may belong to it or to another. Nothing is written."""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple, TypeAlias

from ..commit.group import Group
from ..feedback.attribution import target_of
from ..feedback.lines import known_by_unit
from ..feedback.orders import find_target
from ..feedback.rewards import reward_by_unit
from ..schema.messages import Long, Selection, Short
from ..schema.problems import Problem
from ..serving.repeats import Repeats
from ..serving.sticky import find_repeat
from ..store.keys import GUESTS_UNTIL, NOTES
from ..store.units import Stray, scope_of, time_of, unit_hash

Routable: TypeAlias = Selection | Short | Long


class Claim(IntEnum):
    """From the weakest to the strongest."""

    NONE = auto()
    OPEN = auto()  # the unit has an open pull
    PULLED = auto()  # and this one would get the reward, or be repeated
    CLICKED = auto()
    STRAY = auto()  # the order has come before, and went to no pull
    KNOWN = auto()  # the order or the request id has come before


class Lead(NamedTuple):
    """The shard with the greatest one gets the request."""

    claim: Claim
    time_ms: int = 0


async def leads_for(group: Group, requests: Sequence[Routable]) -> list[Lead]:
    repeats = Repeats(group, [request for request in requests if not isinstance(request, Short | Long)])
    await group.draft.load([*repeats.wanted, (NOTES, GUESTS_UNTIL), *group.roots_of(requests)])
    return await group.draft.each(requests, partial(_lead, group, repeats))


def last_guest_ms(group: Group) -> int:
    """When the shard last made a pull for a unit that now belongs to another. `leads_for` has loaded it."""
    return int(group.draft[NOTES, GUESTS_UNTIL] or 0)


def _lead(group: Group, repeats: Repeats, request: Routable) -> Lead:
    if isinstance(request, Short | Long):
        try:
            return _lead_of_reward(group, request)
        except Problem:  # the request's own shard will say so
            return Lead(Claim.NONE)
    if repeats.recall(request):
        return Lead(Claim.KNOWN)
    if group.experiment.definition.sticky_seconds and (repeat := find_repeat(group, request)):
        return Lead(Claim.PULLED, repeat.first.time_ms)
    if request.unit and group.experiment.indexes_units:
        return _lead_of_unit(group, unit_hash(group.experiment, request.unit))
    return Lead(Claim.NONE)


def _lead_of_unit(group: Group, unit: bytes) -> Lead:
    shown_ms = time_of(group.last_showing(unit))
    is_open = group.now_ms - shown_ms <= group.experiment.rules.open_for * 1000
    return Lead(Claim.OPEN, shown_ms) if is_open else Lead(Claim.NONE)


def _lead_of_reward(group: Group, item: Short | Long) -> Lead:
    reward, unit = reward_by_unit(group, item), unit_hash(group.experiment, str(item.unit))
    scope = scope_of(group.experiment, item.arm)
    if isinstance(item, Short):
        target = target_of(group, unit, scope, reward, by_click=False)
    elif known := known_by_unit(group, unit, reward, scope):
        return Lead(Claim.STRAY if isinstance(known, Stray) else Claim.KNOWN)
    else:
        target = find_target(group, unit, scope, reward)
    if target is None:
        return _lead_of_unit(group, unit)
    return Lead(Claim.CLICKED if target.is_clicked else Claim.PULLED, target.time_ms)
