"""A pull's record and its bytes.

With both rewards and a subset of 16 arms it takes 63 bytes; Redis's compact hashes hold values up to 64.
"""

import struct
from typing import NamedTuple

import orjson

from afterpull_policies.evidence.outcome import Outcome, Reward

NO_GROUP = 0xFFFF
HOLDOUT, _VOID, _LATE, _SHORT, _LONG, _EVENTS = (1 << bit for bit in range(6))

HEADER = struct.Struct("<QHHIdB")  # time, arm, group, roster, propensity, flags
_REWARD = struct.Struct("<d5s5s")  # amount, and milliseconds until it occurred and was posted
_LENGTH = struct.Struct("<I")


class Record(NamedTuple):
    time_ms: int
    arm: int  # a slot, as is the group
    group: int
    roster: int
    propensity: float
    holdout: bool
    outcome: Outcome
    eligible: bytes  # a bit for each arm of the roster; empty if the request named no subset


def encode(record: Record) -> bytes:
    short, long, void, late = record.outcome
    flags = HOLDOUT * record.holdout | _VOID * void | _LATE * late
    rewards = b""
    if short:
        flags |= _SHORT
        rewards += _pack(short)
    if long and long[0].event_id is None:
        flags |= _LONG
        rewards += _pack(long[0])
    elif long:
        flags |= _EVENTS
        events = orjson.dumps([tuple(event) for event in long])
        rewards += _LENGTH.pack(len(events)) + events
    return HEADER.pack(*record[:5], flags) + rewards + record.eligible


def decode(data: bytes) -> Record:
    time_ms, arm, group, roster, propensity, flags = HEADER.unpack_from(data)
    at = HEADER.size
    short = None
    long: tuple[Reward, ...] = ()
    if flags & _SHORT:
        short, at = _unpack(data, at), at + _REWARD.size
    if flags & _LONG:
        long, at = (_unpack(data, at),), at + _REWARD.size
    elif flags & _EVENTS:
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        long = tuple(Reward(*event) for event in orjson.loads(data[start:at]))
    outcome = Outcome(short, long, bool(flags & _VOID), bool(flags & _LATE))
    return Record(time_ms, arm, group, roster, propensity, bool(flags & HOLDOUT), outcome, data[at:])


def _pack(reward: Reward) -> bytes:
    return _REWARD.pack(
        reward.amount, round(reward.occurred * 1000).to_bytes(5), round(reward.posted * 1000).to_bytes(5)
    )


def _unpack(data: bytes, at: int) -> Reward:
    amount, occurred, posted = _REWARD.unpack_from(data, at)
    return Reward(amount, int.from_bytes(occurred) / 1000, int.from_bytes(posted) / 1000)
