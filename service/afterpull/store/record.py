"""A pull's record and its bytes: a fixed header, then tagged sections.

A pull with a unit, a click and a purchase takes 57 bytes, which Redis keeps in one piece.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.evidence.outcome import Outcome, Refund, Reward, Search
from afterpull_policies.evidence.signals import FURTHER, LONG

from . import format1

NO_SIDE = 0xFFFF
UNANSWERED = Outcome()

# Format 1 had this header too. It never set `_SECTIONS`, nor the top of the time, which now holds the step.
_HEADER = struct.Struct("<QHHIdB")  # step and time, arm, side, roster, propensity, flags
_TIME_BITS = 48
_HOLDOUT, _VOID, _LATE, _SECTIONS, _PINNED = (1 << bit for bit in (0, 1, 2, 6, 7))
_PERSONALISED, _BY_FLOOR = 1 << 3, 1 << 4  # only beside `_SECTIONS`: format 1 has other uses for them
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
    SIGNALS = 10
    NAME = 11
    FEATURES = 12
    OFFER = 13
    CANDIDATES = 14


# For each signal, the tag of a lone plain reward, and that of a list of events.
_REWARD_TAGS = {LONG: (_Tag.LONG, _Tag.EVENTS)} | {signal: (16 + signal, 32 + signal) for signal in FURTHER}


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
    signals: int = 0  # how many further ones the experiment had then
    name: str = ""  # of the arm, in a catalogue. Otherwise its column says
    features: bytes = b""  # this and `offer` are as `Shown` has them, if the pull is an example of features
    offer: bytes = b""
    candidates: bytes = b""  # as `encode_logged` gives them, if the pull keeps them all
    by_floor: bool = False  # its arm was drawn for the exploration floor

    def arm_among(self, columns: Sequence[str | None]) -> str:
        return self.name or str(columns[self.arm])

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
        signals,
        name,
        features,
        offer,
        candidates,
        by_floor,
    ) = record
    flags = _SECTIONS | _HOLDOUT * holdout | _PINNED * pinned | _PERSONALISED * personalised | _BY_FLOOR * by_floor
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
    if signals:
        body += _section(_Tag.SIGNALS, bytes([signals]))
    if name:
        body += _section(_Tag.NAME, name.encode())
    if offer:
        body += _section(_Tag.FEATURES, features) + _section(_Tag.OFFER, offer)
    if candidates:
        body += _section(_Tag.CANDIDATES, candidates)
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
        rewards = tuple(_take_rewards(sections))
    else:
        short, rewards, eligible = format1.record_body(data[_HEADER.size :], flags)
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
        by_floor=bool(flags & _SECTIONS and flags & _BY_FLOOR),
        eligible=sections.pop(_Tag.ELIGIBLE, b""),
        unit=sections.pop(_Tag.UNIT, b""),
        slate=sections.pop(_Tag.SLATE, b""),
        context=sections.pop(_Tag.CONTEXT, b""),
        outcome=Outcome(short, rewards, void=bool(flags & _VOID), late=bool(flags & _LATE)),
        showings=_unpack_numbers(sections.pop(_Tag.SHOWINGS)) if _Tag.SHOWINGS in sections else None,
        clicks=_unpack_numbers(sections.pop(_Tag.CLICKS)) if _Tag.CLICKS in sections else (),
        signals=sections.pop(_Tag.SIGNALS, b"\0")[0],
        name=sections.pop(_Tag.NAME, b"").decode(),
        features=sections.pop(_Tag.FEATURES, b""),
        offer=sections.pop(_Tag.OFFER, b""),
        candidates=sections.pop(_Tag.CANDIDATES, b""),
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
    for signal, (first, *others) in groupby(outcome.rewards, lambda reward: reward.signal):
        plain, listed = _REWARD_TAGS[signal]
        if first.event_id or first.revision:
            packed += _section(listed, orjson.dumps(list(map(_event_fields, (first, *others)))))
        else:
            packed += _section(plain, _pack(first))
    return packed


def _take_rewards(sections: dict[int, bytes]) -> Iterator[Reward]:
    for signal, (plain, listed) in _REWARD_TAGS.items():
        if plain in sections:
            yield _unpack(sections.pop(plain))._replace(signal=signal)
        elif listed in sections:
            yield from (_event(signal, fields) for fields in orjson.loads(sections.pop(listed)))


def _event_fields(reward: Reward) -> list[Any]:
    *fields, first_revision, search, refund, _ = reward
    if refund:
        return [*fields, first_revision, *(search or ()), tuple(refund)]
    return [*fields, first_revision, *(search or ())] if first_revision or search else fields


def _event(signal: int, fields: list[Any]) -> Reward:
    refund = Refund(*fields.pop()) if isinstance(fields[-1], list) else None
    return Reward(*fields[:6])._replace(
        search=Search(*fields[6:]) if fields[6:] else None, refund=refund, signal=signal
    )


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
