"""Keeping each line of an order on the one pull that it belongs to, whatever the order of posting.

An *order* here is a line whose times count from 1970. A further signal's events are treated in the same way.
Each function may raise `NotLoadedError`.
"""

import math
from contextlib import suppress

from afterpull_policies.evidence.outcome import (
    ClosedError,
    ConflictError,
    RefusalError,
    Reward,
    adding,
    replacing,
    require_shown,
    revised,
)
from afterpull_policies.evidence.signals import LONG

from ..commit.group import Group
from ..schema.messages import Long, Receipt
from ..store.keys import Address
from ..store.record import Record
from ..store.units import Route, Stray, event_hash, event_prefix, route_of, scope_of
from .attribution import Target, search_of, target_of
from .lines import Line, known_by_pull, known_by_unit, route_by_unit
from .rewards import off_pull, on_pull, reward_by_unit


def post_by_unit(group: Group, unit: bytes, item: Long) -> Receipt:
    posted, scope = reward_by_unit(group, item), scope_of(group.experiment, item.arm)
    match known_by_unit(group, unit, posted, scope):
        case []:
            return _place(group, unit, scope, posted, None)
        case [line] if line.record.outcome.void and line.reward.search is None:
            # Had it come by unit before the void, it would have been moved then.
            order = revised(line.order, posted)
            search = search_of(posted)._replace(occurred_ms=round(order.occurred * 1000))
            receipt = _place(group, unit, scope, order._replace(search=search), None)
            _replace(group, line, None)
            return receipt
        case [line]:
            return _post_again(group, line, posted)
        case Stray() as stray:
            # Its first time found no pull, so another one may be a correction. A refund's time never is.
            may_correct = item.occurred_at is not None and posted.revision <= stray.order.first_revision
            if stray.is_from_format_2:
                return _place(group, unit, scope, posted, stray) if may_correct else {"status": "unattributed"}
            order = revised(stray.order, posted)
            is_corrected = may_correct and posted.occurred > order.occurred
            return _place(group, unit, scope, _timed_as(order, posted) if is_corrected else order, stray)
        case lines:
            return _whole_of(lines, posted)


def post_by_pull(group: Group, address: Address, record: Record, reward: Reward) -> Receipt:
    """The sender knows best, so the line comes to this pull. Of two pulls that are both named, the later has it."""
    require_shown(record.outcome)
    posted = off_pull(reward, record)
    known = known_by_pull(group, address, record, posted)
    if not isinstance(known, Line):
        if known and not known.is_from_format_2:
            posted = _both_ways(known.order, posted)._replace(occurred=posted.occurred, posted=posted.posted)
        _add(group, address, posted)
        _forget(group, record.unit, known)
        return receipt_of(group, address, posted, is_new=True)

    order, is_new = _both_ways(known.order, posted), posted.revision > known.reward.revision
    if known.address == address:
        _replace(group, known, order)
        return receipt_of(group, address, posted, is_new=is_new)
    if is_new and record.slate and route_of(known.record, known.reward)[0] is Route.UNIT:
        raise ConflictError(
            "This event_id was posted as a whole order, so it has no line to refund. Refund it by unit."
        )
    if known.record.outcome.void:
        _add(group, address, order)
        _replace(group, known, None)
        return receipt_of(group, address, posted, is_new=True)
    is_later = (record.time_ms, address) > (known.record.time_ms, known.address)
    if (is_later or not known.reward.names_pull) and _try_moving(group, known, address, order):
        return receipt_of(group, address, posted, is_new=is_new)
    _replace(group, known, _timed_as(order, known.order))
    return receipt_of(group, known.address, posted, is_new=is_new) | {"pull_id": known.address.pull_id}


def reattribute(group: Group, line: Line) -> None:
    """After a click that may be its last, or the void of its pull. It has been posted by unit."""
    search = search_of(line.reward)._replace(is_overruled=False)
    order = line.order._replace(occurred=search.occurred_ms / 1000, search=search)
    if line.record.outcome.void or not line.reward.names_pull:
        _search_again(group, line, order, must_leave=line.record.outcome.void)


def find_target(group: Group, unit: bytes, scope: int, order: Reward) -> Target | None:
    return target_of(group, unit, scope, order, by_click=group.experiment.definition.attribution == "last_click")


def receipt_of(group: Group, address: Address, reward: Reward, *, is_new: bool) -> Receipt:
    receipt: Receipt = {"status": "recorded" if is_new else "duplicate"}
    if _record(group, address).outcome.amount(reward.signal) > group.experiment.rules.maxima[reward.signal]:
        receipt["capped"] = True
    return receipt


def mark_late(group: Group, address: Address) -> None:
    record = _record(group, address)
    group.rewrite(address, record._replace(outcome=record.outcome._replace(late=True)))


def _place(group: Group, unit: bytes, scope: int, order: Reward, stray: Stray | None) -> Receipt:
    is_searched = stray is not None and stray.is_counted and order.search == stray.order.search
    if is_searched or (target := find_target(group, unit, scope, order)) is None:
        group.require_sure_time()
        _keep_stray(group, unit, scope, order, stray, is_counted=stray.is_counted if stray else True)
        return {"status": "unattributed"}
    try:
        _add(group, target.address, _narrowed(order, target))
    except ClosedError:
        group.require_sure_time()
        if order.signal == LONG:
            mark_late(group, target.address)
        _keep_stray(group, unit, scope, order, stray, is_counted=stray.is_counted if stray else False)
        raise
    _forget(group, unit, stray)
    return receipt_of(group, target.address, order, is_new=True) | {"pull_id": target.address.pull_id}


def _post_again(group: Group, line: Line, posted: Reward) -> Receipt:
    require_shown(line.record.outcome)
    known, address = line.order, line.address
    if known.names_pull:
        _replace(group, line, _both_ways(known, _narrowed(posted, None)))
    elif (order := revised(known, posted)).search == known.search:
        _replace(group, line, order)
    else:  # it occurred earlier than was thought
        was_guessed = posted.revision < known.first_revision or known.occurred == known.posted
        if (found := _search_again(group, line, order, must_leave=was_guessed)) is None:
            return {"status": "unattributed"}
        address = found
    return receipt_of(group, address, posted, is_new=posted.revision > known.revision) | {"pull_id": address.pull_id}


def _search_again(group: Group, line: Line, order: Reward, *, must_leave: bool) -> Address | None:
    """Returns where it is afterwards. If no pull can take it, it stays as it was, unless it `must_leave` its own."""
    unit, scope = line.record.unit, route_of(line.record, line.reward)[1]
    target = find_target(group, unit, scope, order)
    if target and _try_moving(group, line, target.address, _narrowed(order, target)):
        return target.address
    if not must_leave or group.is_closed(line.record):
        _replace(group, line, _timed_as(order, line.order))
        return line.address
    _replace(group, line, None)
    _keep_stray(group, unit, scope, order, None, is_counted=True)
    return None


def _both_ways(known: Reward, posted: Reward) -> Reward:
    """One of the two names its pull. What either says of a search is kept, in case that pull is voided."""
    search = min(filter(None, (known.search, posted.search)), default=None)
    return revised(known, posted)._replace(search=search and search._replace(is_overruled=True))


def _whole_of(lines: list[Line], posted: Reward) -> Receipt:
    is_outdated = posted.revision < max(line.reward.revision for line in lines)
    if is_outdated or math.isclose(posted.amount, sum(line.reward.amount for line in lines)):
        return {"status": "duplicate", "pull_id": lines[0].address.pull_id}
    raise ConflictError(
        f"This event_id is on {len(lines)} pulls, as lines that add up to another amount. "
        "Name the arm or the pull_id of the line that is to change."
    )


def _try_moving(group: Group, line: Line, address: Address, order: Reward) -> bool:
    """Both pulls must be open."""
    if group.is_closed(line.record):
        return False
    if address == line.address:
        _replace(group, line, order)
        return True
    with suppress(RefusalError):
        _add(group, address, order)
        _replace(group, line, None)
        return True
    return False


def _add(group: Group, address: Address, order: Reward) -> None:
    record = _record(group, address)
    outcome = adding(record.outcome, on_pull(order, record), group.experiment.rules, group.is_closed(record))
    group.rewrite(address, record._replace(outcome=outcome))


def _replace(group: Group, line: Line, order: Reward | None) -> None:
    address, record, known = line
    group.rewrite(address, record._replace(outcome=replacing(record.outcome, known, order and on_pull(order, record))))


def _keep_stray(group: Group, unit: bytes, scope: int, order: Reward, known: Stray | None, *, is_counted: bool) -> None:
    prefix = event_prefix(event_hash(*order.identity), *route_by_unit(scope))
    if (stray := Stray(prefix, _narrowed(order, None), is_counted)) != known:
        _forget(group, unit, known)
        group.units.add_stray(unit, stray, is_new=known is None or known.prefix != prefix)
        group.unattributed += is_counted


def _forget(group: Group, unit: bytes, stray: Stray | None) -> None:
    if stray:
        group.units.remove(unit, [stray.key])
        group.unattributed -= stray.is_counted


def _narrowed(order: Reward, target: Target | None) -> Reward:
    """It occurred no later than it was posted, so a click that occurs after that cannot move it."""
    search, by_ms = search_of(order), max(round(order.posted * 1000), target.time_ms if target else 0)
    return order._replace(search=search._replace(slack_ms=min(search.slack_ms, max(by_ms - search.occurred_ms, 0))))


def _timed_as(order: Reward, other: Reward) -> Reward:
    return order._replace(occurred=other.occurred, posted=other.posted, search=other.search)


def _record(group: Group, address: Address) -> Record:
    record = group.record_at(address)
    assert record
    return record
