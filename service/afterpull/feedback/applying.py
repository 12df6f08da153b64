"""Applying a group's feedback, by the rules in `afterpull_policies.evidence.outcome`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from afterpull_policies.evidence.outcome import (
    ClosedError,
    ConflictError,
    RefusalError,
    Reward,
    voided,
    with_reward,
    with_short,
)

from ..commit.group import Group, Rewritten
from ..schema.messages import Feedback, Long, Receipt, Short, Void
from ..schema.problems import Problem, unknown_pull
from ..store.keys import Address
from ..store.record import Record
from ..store.units import (
    ANY_ARM,
    clicks_of,
    encode_place,
    event_hash,
    event_in,
    place_in,
    route_of,
    scope_in,
    scope_of,
    unit_hash,
)
from . import orders
from .attribution import orders_after, target_of
from .lines import Line
from .rewards import on_pull, reward_by_pull, reward_by_unit

_REFUSALS = {ConflictError: "conflict", ClosedError: "closed"}
_MOST_REPEATED_CLICKS = 100
_MOST_MOVES = 500


class Posted(NamedTuple):
    item: Feedback
    address: Address | None  # None if the item names a unit


class _Displaced(NamedTuple):
    """A line that may no longer belong to its pull."""

    place: bytes
    scope: int
    event: bytes


async def apply_feedback(group: Group, items: Sequence[Posted]) -> list[Receipt | Problem]:
    """Answers only the first of the items, if all would move too many orders for one commit.

    Orders by unit go last, so that their receipts allow for the clicks and voids that came with them.
    """
    apply = partial(_answer, group)
    if group.experiment.definition.attribution is None:
        return await group.each(items, apply)
    undo, is_last = group.checkpoint(), [address is None and isinstance(item, Long) for item, address in items]
    others = iter(await group.each([it for it, last in zip(items, is_last, strict=True) if not last], apply))
    found = await group.draft.each(group.rewritten(), partial(_displaced_by, group))
    displaced = dict.fromkeys(line for lines in found for line in lines)
    if len(displaced) > _MOST_MOVES and len(items) > 1:
        undo()
        return await apply_feedback(group, items[: max(len(items) * _MOST_MOVES // (2 * len(displaced)), 1)])
    await group.each(displaced, partial(_reattribute, group))
    by_unit = iter(await group.each([it for it, last in zip(items, is_last, strict=True) if last], apply))
    return [next(by_unit if last else others) for last in is_last]


def _answer(group: Group, posted: Posted) -> Receipt | Problem:
    item, address = posted
    try:
        try:
            return _by_pull(group, item, address) if address else _by_unit(group, item)
        except ClosedError:
            group.require_sure_time()
            if address and isinstance(item, Long) and item.signal == "long":
                orders.mark_late(group, address)
            raise
    except RefusalError as refusal:
        return Problem(_REFUSALS.get(type(refusal), "invalid"), str(refusal))
    except Problem as problem:
        return problem


def _by_pull(group: Group, item: Feedback, address: Address) -> Receipt:
    if (record := group.record_at(address)) is None:
        if group.draft[address.cell]:
            group.require_sure_time()
        raise unknown_pull()
    if isinstance(item, Void):
        group.rewrite(address, record._replace(outcome=voided(record.outcome, group.is_closed(record))))
        return {"status": "duplicate" if record.outcome.void else "recorded"}
    reward = reward_by_pull(group, item, record)
    if isinstance(item, Short):
        return _click(group, item, address, record, reward)
    if item.event_id and record.unit and group.experiment.definition.attribution:
        return orders.post_by_pull(group, address, record, reward)
    outcome = with_reward(record.outcome, reward, group.experiment.rules, group.is_closed(record))
    group.rewrite(address, record._replace(outcome=outcome))
    is_new = all(it.identity != reward.identity or it.revision < item.revision for it in record.outcome.rewards)
    return orders.receipt_of(group, address, reward, is_new=is_new)


def _by_unit(group: Group, item: Feedback) -> Receipt:
    if isinstance(item, Void):
        raise unknown_pull()
    unit = unit_hash(group.experiment, str(item.unit))
    if isinstance(item, Long):
        return orders.post_by_unit(group, unit, item)
    reward = reward_by_unit(group, item)
    # A click itself goes to the latest pull: the latest clicked one has had its click.
    if target := target_of(group, unit, scope_of(group.experiment, item.arm), reward, by_click=False):
        receipt = _click(group, item, target.address, target.record, on_pull(reward, target.record))
        return receipt | {"pull_id": target.address.pull_id}
    group.require_sure_time()
    group.unattributed += 1
    return {"status": "unattributed"}


def _click(group: Group, item: Short, address: Address, record: Record, reward: Reward) -> Receipt:
    rules, is_closed, known = group.experiment.rules, group.is_closed(record), record.outcome.short
    outcome = with_short(record.outcome, reward._replace(search=None), rules, is_closed)
    if known is None:
        group.rewrite(address, record._replace(outcome=outcome))
        return {"status": "recorded"}
    # Only its time tells a second click from a retry.
    is_counted = group.experiment.definition.attribution == "last_click" and record.unit and known.amount > 0
    if is_counted and item.occurred_at and reward.occurred <= rules.window and not is_closed:
        first_ms, *later = sorted({*clicks_of(record), record.time_ms + round(reward.occurred * 1000)})
        outcome = outcome._replace(short=known._replace(occurred=(first_ms - record.time_ms) / 1000))
        group.rewrite(address, record._replace(outcome=outcome, clicks=tuple(later[-_MOST_REPEATED_CLICKS:])))
    return {"status": "duplicate"}


def _displaced_by(group: Group, change: Rewritten) -> list[_Displaced]:
    address, before, after = change
    if after.outcome.void:
        by_unit = [reward for reward in after.outcome.rewards if reward.search and not before.outcome.void]
        return [_Displaced(encode_place(address), route_of(after, it)[1], event_hash(*it.identity)) for it in by_unit]
    if not after.unit or group.experiment.definition.attribution != "last_click":
        return []
    return [
        _Displaced(place_in(key), scope, event_in(key))
        for click_ms in sorted({*clicks_of(after)} - {*clicks_of(before)})
        for scope in (ANY_ARM, scope_in(after))
        for key in orders_after(group, after, scope, click_ms)
    ]


def _reattribute(group: Group, displaced: _Displaced) -> None:
    address = group.transaction.space.address_of(displaced.place)
    if record := group.relied_on_at(address):
        for reward in record.outcome.rewards:
            is_meant = reward.search and event_hash(*reward.identity) == displaced.event
            if is_meant and route_of(record, reward)[1] == displaced.scope:
                orders.reattribute(group, Line(address, record, reward))
