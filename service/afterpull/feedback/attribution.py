"""Searching a unit's pulls and clicks by time. A search reads a bounded number of keys, however many the unit has."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from afterpull_policies.evidence.outcome import MAX_EVENTS, Reward, Search

from ..commit.group import Group
from ..schema import limits
from ..store.keys import Address
from ..store.record import Record
from ..store.units import (
    CLICK,
    ORDER,
    PULL,
    first_showing,
    latest_ms,
    pull_time_in,
    showing_in,
    shown,
    time_in,
    time_of,
    timed,
)

TOLERANCE_MS = limits.CLOCK_TOLERANCE_SECONDS * 1000
_MOST_CLICKS, _MOST_PULLS = 200, 64  # that a search passes over because their pulls lie outside its window


class Target(NamedTuple):
    """The pull that a reward belongs to."""

    address: Address
    record: Record
    time_ms: int  # of the click or the showing that makes it so
    is_clicked: bool


def target_of(group: Group, unit: bytes, scope: int, reward: Reward, *, by_click: bool) -> Target | None:
    """The reward's times count from 1970.

    If the unit had no pull by then, the sender's clock may be slow, so one from just after will do. It must have been
    made before the reward was posted.
    """
    search = search_of(reward)
    first_ms, last_ms = search.occurred_ms - _window_ms(group), latest_ms(search)
    tolerated_ms = min(search.occurred_ms + TOLERANCE_MS, round(reward.posted * 1000))

    def candidates() -> Iterator[tuple[bytes, int, int]]:
        if by_click:
            clicks = group.units.scan(
                unit, timed(CLICK, scope, first_ms), timed(CLICK, scope, last_ms + 1), reverse=True
            )
            yield from (
                (it, time_in(it), last_ms) for it in islice(clicks, _MOST_CLICKS) if pull_time_in(it) >= first_ms
            )
        for key in islice(pulls_between(group, unit, scope, first_ms, last_ms, reverse=True), _MOST_PULLS):
            yield key, time_of(showing_in(key)), last_ms
        for key in _first_slots(pulls_between(group, unit, scope, last_ms + 1, tolerated_ms, reverse=False)):
            yield key, time_of(showing_in(key)), tolerated_ms

    for key, time_ms, made_by_ms in candidates():
        if (record := group.relied_on_at(address := group.address_in(key))) is None:
            break  # it has expired, so all that are older are closed
        if first_ms <= record.time_ms <= made_by_ms and not record.outcome.void:
            return Target(address, record, time_ms, key.startswith(CLICK))
    return None


def orders_after(group: Group, record: Record, scope: int, click_ms: int) -> list[bytes]:
    """The keys of the orders for which this may be the last click. A pull can take no more than these."""
    unit, end_ms = record.unit, record.time_ms + _window_ms(group) + TOLERANCE_MS
    later = islice(group.units.scan(unit, timed(CLICK, scope, click_ms + 1), timed(CLICK, scope, end_ms)), _MOST_CLICKS)
    # A later click on an older pull does not end it, as that pull's window closes first.
    end_ms = next((time_in(key) for key in later if pull_time_in(key) >= record.time_ms), end_ms)
    keys = group.units.scan(unit, timed(ORDER, scope, click_ms), timed(ORDER, scope, end_ms))
    return list(islice(keys, MAX_EVENTS * (1 + len(group.experiment.rules.signals))))


def pulls_between(group: Group, unit: bytes, scope: int, first_ms: int, last_ms: int, reverse: bool) -> Iterator[bytes]:
    start, stop = shown(PULL, scope, first_showing(first_ms)), shown(PULL, scope, first_showing(last_ms + 1))
    return group.units.scan(unit, start, stop, reverse=reverse) if start < stop else iter(())


def search_of(reward: Reward) -> Search:
    assert reward.search
    return reward.search


def _first_slots(keys: Iterator[bytes]) -> list[bytes]:
    """Those of the first showing, from its first slot on."""
    found = list(islice(keys, limits.SLOTS))
    return [key for key in reversed(found) if showing_in(key) == showing_in(found[0])]


def _window_ms(group: Group) -> int:
    return round(group.experiment.rules.window * 1000)
