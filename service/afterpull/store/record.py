"""A pull's record and its bytes: a fixed header, then tagged sections.

A pull with a unit, a click and a purchase takes 57 bytes, which Redis keeps in one piece.
"""

import struct
from enum import IntEnum
from typing import Any, NamedTuple

import orjson

from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.evidence.outcome import Outcome, Refund, Reward, Search

from . import format1

NO_SIDE = 0xFFFF
UNANSWERED = Outcome()

# Format 1 had this header too. It never set `_SECTIONS`, nor the top of the time, which now holds the step.
_HEADER = struct.Struct("<QHHIdB")  # step and time, arm, side, roster, propensity, flags
_TIME_BITS = 48
_HOLDOUT, _VOID, _LATE, _SECTIONS, _PINNED = (1 << bit for bit in (0, 1, 2, 6, 7))
_PERSONALISED = 1 << 3  # only beside `_SECTIONS`: format 1 has another use for it
_LONG_SECTION = 0xFF  # in place of a length: the real one follows
_LENGTH = struct.Struct("<I")
_AMOUNT = struct.Struct("<d")
_DELAY_BYTES = 5  # milliseconds


class _Tag(IntEnum):
    SHORT = 1
    LONG = 2
    EVENTS = 3
    ELIGIBLE = 4
    UNIT = 5
    SLATE = 6
    CONTEXT = 7
    SHOWINGS = 8
    CLICKS = 9


class Record(NamedTuple):
    time_ms: int
    step: int
    arm: int  # a column, as is the side
    side: int
    roster: int
    propensity: float
    holdout: bool
    pinned: bool = False
    personalised: bool = False  # a context model had a part in the choice
    eligible: bytes = b""  # as `encode_eligible` gives it; empty if the request named no subset
    unit: bytes = b""  # its salted hash
    slate: bytes = b""  # the slot, then the slate's id
    context: bytes = b""  # JSON
    outcome: Outcome = UNANSWERED
    unknown: bytes = b""  # sections that a later release wrote
    showings: tuple[int, ...] | None = None  # as `units.showings_of` has them, if it is not just the first
    clicks: tuple[int, ...] = ()  # the times of further clicks. They add no reward, but `last_click` counts them

    @property
    def slot(self) -> int | None:
        return self.slate[0] if self.slate else None

    @property
    def stratum_slot(self) -> int:
        return NO_SLOT + 1 + self.slate[0] if self.slate else NO_SLOT


def encode(record: Record) -> bytes:
    (
        time_ms,
        step,
        arm,
        side,
        roster,
        propensity,
        holdout,
        pinned,
        personalised,
        eligible,
        unit,
        slate,
        context,
        outcome,
        body,
        showings,
        clicks,
    ) = record
    flags = _SECTIONS | _HOLDOUT * holdout | _PINNED * pinned | _PERSONALISED * personalised
    if eligible:
        body += _section(_Tag.ELIGIBLE, eligible)
    if unit:
        body += _section(_Tag.UNIT, unit)
    if slate:
        body += _section(_Tag.SLATE, slate)
    if context:
        body += _section(_Tag.CONTEXT, context)
    if showings is not None:
        body += _section(_Tag.SHOWINGS, _pack_numbers(showings))
    if clicks:
        body += _section(_Tag.CLICKS, _pack_numbers(clicks))
    if outcome is not UNANSWERED:
        flags |= _VOID * outcome.void | _LATE * outcome.late
        body += _rewards(outcome)
    return _HEADER.pack(step << _TIME_BITS | time_ms, arm, side, roster, propensity, flags) + body


def decode(data: bytes) -> Record:
    stamp, arm, side, roster, propensity, flags = _HEADER.unpack_from(data)
    step, time_ms = divmod(stamp, 1 << _TIME_BITS)
    if flags & _SECTIONS:
        sections = _sections(data)
        short = _unpack(sections.pop(_Tag.SHORT)) if _Tag.SHORT in sections else None
        long = (_unpack(sections.pop(_Tag.LONG)),) if _Tag.LONG in sections else ()
        if _Tag.EVENTS in sections:
            long = tuple(map(_event, orjson.loads(sections.pop(_Tag.EVENTS))))  # type: ignore[assignment]
    else:
        short, long, eligible = format1.record_body(data[_HEADER.size :], flags)  # type: ignore[assignment]
        sections = {_Tag.ELIGIBLE: eligible}
    return Record(
        time_ms,
        step,
        arm,
        side,
        roster,
        propensity,
        holdout=bool(flags & _HOLDOUT),
        pinned=bool(flags & _PINNED),
        personalised=bool(flags & _SECTIONS and flags & _PERSONALISED),
        eligible=sections.pop(_Tag.ELIGIBLE, b""),
        unit=sections.pop(_Tag.UNIT, b""),
        slate=sections.pop(_Tag.SLATE, b""),
        context=sections.pop(_Tag.CONTEXT, b""),
        outcome=Outcome(short, long, void=bool(flags & _VOID), late=bool(flags & _LATE)),
        showings=_unpack_numbers(sections.pop(_Tag.SHOWINGS)) if _Tag.SHOWINGS in sections else None,
        clicks=_unpack_numbers(sections.pop(_Tag.CLICKS)) if _Tag.CLICKS in sections else (),
        unknown=b"".join(_section(*unread) for unread in sections.items()),
    )


def _section(tag: int, content: bytes) -> bytes:
    if len(content) < _LONG_SECTION:
        return bytes((tag, len(content))) + content
    return bytes((tag, _LONG_SECTION)) + _LENGTH.pack(len(content)) + content


def _sections(data: bytes) -> dict[int, bytes]:
    sections, at = {}, _HEADER.size
    while at < len(data):
        tag, length, at = data[at], data[at + 1], at + 2
        if length == _LONG_SECTION:
            length, at = _LENGTH.unpack_from(data, at)[0], at + _LENGTH.size
        sections[tag], at = data[at : at + length], at + length
    return sections


def _rewards(outcome: Outcome) -> bytes:
    packed = _section(_Tag.SHORT, _pack(outcome.short)) if outcome.short else b""
    if any(reward.event_id or reward.revision for reward in outcome.long):
        return packed + _section(_Tag.EVENTS, orjson.dumps(list(map(_event_fields, outcome.long))))
    return packed + b"".join(_section(_Tag.LONG, _pack(reward)) for reward in outcome.long)


def _event_fields(reward: Reward) -> list[Any]:
    *fields, first_revision, search, refund = reward
    if refund:
        return [*fields, first_revision, *(search or ()), tuple(refund)]
    return [*fields, first_revision, *(search or ())] if first_revision or search else fields


def _event(fields: list[Any]) -> Reward:
    refund = Refund(*fields.pop()) if isinstance(fields[-1], list) else None
    return Reward(*fields[:6])._replace(search=Search(*fields[6:]) if fields[6:] else None, refund=refund)


def _pack_numbers(numbers: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def _unpack_numbers(packed: bytes) -> tuple[int, ...]:
    return tuple(number for (number,) in struct.iter_unpack("<Q", packed))


def _pack(reward: Reward) -> bytes:
    """When it occurred; when it was posted, if that differs; and the amount, if it is not 1. The length tells which."""
    times = (reward.occurred,) if reward.posted == reward.occurred else (reward.occurred, reward.posted)
    packed = b"".join(round(time * 1000).to_bytes(_DELAY_BYTES) for time in times)
    return packed if reward.amount == 1 else packed + _AMOUNT.pack(reward.amount)


def _unpack(packed: bytes) -> Reward:
    amount = 1.0
    if len(packed) % _DELAY_BYTES:
        packed, (amount,) = packed[: -_AMOUNT.size], _AMOUNT.unpack(packed[-_AMOUNT.size :])
    return Reward(amount, int.from_bytes(packed[:_DELAY_BYTES]) / 1000, int.from_bytes(packed[-_DELAY_BYTES:]) / 1000)
