"""Recognising a line of an order that has been posted before, by whichever route.

A line is its unit, its signal, its `event_id` and the arm that it names, if any. A pull's id names no arm, except in
a slate, where it stands for one item among several.
"""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeAlias

from afterpull_policies.evidence.outcome import Reward

from ..commit.group import Group
from ..schema import limits
from ..store.keys import Address
from ..store.record import Record
from ..store.units import ANY_ARM, EVENT, Route, Stray, event_hash, event_prefix, is_stray, route_of, scope_in, stray_in
from .rewards import off_pull

_Routes: TypeAlias = Iterable[tuple[Route, int | None]]  # in order of preference. None is any arm
_UNKNOWN = Route.UNKNOWN, ANY_ARM


class Line(NamedTuple):
    """One that is on a pull."""

    address: Address
    record: Record
    reward: Reward

    @property
    def order(self) -> Reward:
        return off_pull(self.reward, self.record)


def route_by_unit(scope: int) -> tuple[Route, int]:
    return Route.UNIT if scope == ANY_ARM else Route.UNIT_AND_ARM, scope


def known_by_unit(group: Group, unit: bytes, posted: Reward, scope: int) -> list[Line] | Stray:
    """There are several lines only if they were posted to pulls, and this posting names no arm."""
    arm = None if scope == ANY_ARM else scope
    routes = route_by_unit(scope), (Route.SINGLE_PULL, arm), (Route.SLATE_PULL, arm), _UNKNOWN
    return _known(group, unit, posted, routes)


def known_by_pull(group: Group, address: Address, record: Record, posted: Reward) -> Line | Stray | None:
    if own := [reward for reward in record.outcome.rewards if reward.identity == posted.identity]:
        return Line(address, record, min(own, key=lambda it: (not it.names_pull, route_of(record, it)[1])))
    in_slates = Route.SLATE_PULL, scope_in(record) if record.slate else None
    routes = in_slates, (Route.SINGLE_PULL, None), route_by_unit(scope_in(record)), route_by_unit(ANY_ARM), _UNKNOWN
    known = _known(group, record.unit, posted, routes)
    return known if isinstance(known, Stray) else next(iter(known), None)


def _known(group: Group, unit: bytes, posted: Reward, routes: _Routes) -> list[Line] | Stray:
    """Lines on void pulls are given only if there is no other."""
    event, void = event_hash(*posted.identity), list[Line]()
    if not any(group.units.under(unit, EVENT + event)):
        return []
    for route, arm in routes:
        keys = list(islice(group.units.under(unit, event_prefix(event, route, arm)), limits.SLOTS))
        if keys and is_stray(keys[0]):
            return stray_in(keys[0], *posted.identity)
        addresses = list(map(group.address_in, keys))
        group.draft.require(address.cell for address in addresses)
        lines = [
            Line(address, record, reward)
            for address in addresses
            if (record := group.relied_on_at(address))
            for reward in record.outcome.rewards
            if reward.identity == posted.identity and route_of(record, reward)[0] is route
        ]
        if counted := [line for line in lines if not line.record.outcome.void]:
            return counted
        void += lines
    return void[:1]
