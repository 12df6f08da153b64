"""Giving a returning user the same pull."""

import heapq
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from ..commit.group import Group
from ..experiments.eligibility import Offered, offered_by
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..store.keys import Address
from ..store.record import Record
from ..store.units import (
    ANY_ARM,
    END,
    PULL,
    VOID,
    first_showing,
    is_in_slate,
    scoped,
    showing_in,
    showings_of,
    shown,
    stamp_in,
    unit_hash,
)
from .repeats import Answer, answer_each_once
from .select import Selector, pull_of

_MOST_KEYS, _MOST_SHOWINGS = 1_000, 8  # that are passed over on the way to the one to repeat
_SHOWINGS_KEPT = 16  # of one pull, besides its first


class Repeat(NamedTuple):
    """A single pull, or a slate from its first slot on."""

    pulls: dict[Address, Record]
    is_latest: bool

    @property
    def first(self) -> Record:
        return next(iter(self.pulls.values()))

    @property
    def void_count(self) -> int:
        return sum(record.outcome.void for record in self.pulls.values())


class Sticky:
    """Guarantees one pull for a unit's racing first selects: they meet in a group, or in the unit index."""

    def __init__(self, group: Group, selector: Selector) -> None:
        self._group = group
        self._selector = selector
        self._found: dict[int, Repeat] = {}  # by the `id` of the request

    async def answer(self, requests: Sequence[Selection]) -> list[Answer]:
        return await answer_each_once(requests, lambda request: request.unit, self._recall, self._serve)

    async def _recall(self, requests: Sequence[Selection]) -> list[Answer | None]:
        """The answers that take no write."""
        stopped = await self._selector.decider.stopped()
        found = await self._group.draft.each(requests, partial(find_repeat, self._group, stopped=stopped))
        self._found = {id(request): it for request, it in zip(requests, found, strict=True) if it}
        return [
            self._repeated(it.pulls, request) if it and it.is_latest and not it.void_count else None
            for request, it in zip(requests, found, strict=True)
        ]

    async def _serve(self, requests: Sequence[Selection]) -> list[Answer]:
        firsts = iter(await self._first([request for request in requests if id(request) not in self._found]))
        return [
            self._repeated(await self._restore(repeat), request)
            if (repeat := self._found.get(id(request)))
            else next(firsts)
            for request in requests
        ]

    async def _first(self, requests: Sequence[Selection]) -> list[Answer]:
        """A unit's batch is one pull, and then its repeats."""
        singly = [it.model_copy(update={"count": 1}) if it.unit and it.count > 1 else it for it in requests]
        answers = await self._selector.select(self._group, singly) if requests else []
        for request, answer in zip(requests, answers, strict=True):
            if not isinstance(answer, Problem):
                for pull in answer:
                    pull["repeat"] = False
                answer += [{**answer[0], "repeat": True}] * (request.count - len(answer))
        return answers

    async def _restore(self, repeat: Repeat) -> dict[Address, Record]:
        """Make it the unit's latest again, and give each void slot a new pull of the same arm."""
        group, pulls, void = self._group, {}, []
        (showing,) = await group.draft.each([repeat.first.unit], group.next_showing)
        for address, record in repeat.pulls.items():
            if record.outcome.void:
                void.append(record._replace(showings=(showing,)))
            else:
                first, *later = *showings_of(record), showing
                pulls[address] = record._replace(showings=(first, *later[-_SHOWINGS_KEPT:]))
                group.rewrite(address, pulls[address])
        pulls.update(await self._selector.reissue(group, void) if void else ())
        return dict(sorted(pulls.items(), key=lambda pull: pull[1].slate))

    def _repeated(self, pulls: dict[Address, Record], request: Selection) -> list[Pull]:
        repeated: list[Pull] = [{**pull_of(self._group.experiment, *pull), "repeat": True} for pull in pulls.items()]
        return repeated * request.count


def find_repeat(group: Group, request: Selection, stopped: Container[str] = ()) -> Repeat | None:
    """A pull that was pinned gives way, once the pin is lifted, to the one that the unit had before.

    `stopped` are a catalogue's stopped arms.
    """
    experiment = group.experiment
    if request.unit is None:
        return None
    try:
        offered = offered_by(experiment, request, stopped)
    except Problem:  # the selector will say so
        return None
    pinned = experiment.definition.pinned if experiment.definition.pinned in offered.arms else None
    latest = None
    for repeat in islice(_showings(group, unit_hash(experiment, request.unit), request), _MOST_SHOWINGS):
        first, latest = repeat.first, latest or repeat
        if not first.pinned or first.holdout or first.arm_among(experiment.columns) == pinned:
            if _fits(group, repeat, request, offered, pinned):
                return repeat
            break
    return latest if latest and _fits(group, latest, request, offered, pinned) else None


def _showings(group: Group, unit: bytes, request: Selection) -> Iterator[Repeat]:
    """Of slates or of single pulls, as the request is for, the latest first."""
    since = first_showing(_since_ms(group) + 1)
    live, void = (
        group.units.scan(unit, shown(kind, ANY_ARM, since), scoped(kind, ANY_ARM) + END, reverse=True)
        for kind in (PULL, VOID)
    )
    keys = islice(heapq.merge(live, void, key=stamp_in, reverse=True), _MOST_KEYS)
    alike = (key for key in keys if is_in_slate(key) == bool(request.slots))
    showings = (slots for _, slots in groupby(alike, showing_in)) if request.slots else ([key] for key in alike)
    for number, slots in enumerate(showings):
        addresses = list(map(group.address_in, slots))
        group.draft.require(address.cell for address in addresses)
        if pulls := [(address, record) for address in addresses if (record := group.record_at(address))]:
            # Format 2 could give a unit two slates in one millisecond.
            slate = [pull for pull in pulls if pull[1].slate[1:] == pulls[0][1].slate[1:]]
            yield Repeat(dict(sorted(slate, key=lambda pull: pull[1].slate)), is_latest=not number)


def _fits(group: Group, repeat: Repeat, request: Selection, offered: Offered, pinned: str | None) -> bool:
    records, allowed = repeat.pulls.values(), offered.arms if repeat.first.holdout else offered.allowed
    arms = [record.arm_among(group.experiment.columns) for record in records]
    return (
        repeat.void_count < len(records) == min(request.slots or 1, len(allowed))
        and all(arm in allowed for arm in arms)
        and all(record.time_ms > _since_ms(group) and not group.is_closed(record) for record in records)
        and (pinned in (None, arms[0]) or repeat.first.holdout)
    )


def _since_ms(group: Group) -> int:
    """A pull whose window is over could earn nothing, even while it is open for late postings."""
    definition = group.experiment.definition
    return group.now_ms - round(min(definition.sticky_seconds, definition.window_seconds) * 1000)
