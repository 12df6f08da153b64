"""The keys of the unit index, which finds a user's pulls, clicks and orders. Only a salted hash of a unit is stored.

Each unit has one sorted set of keys. Apart from the orders that went to no pull, it is the union of `keys_of` its
records, so a change to a record says exactly what to add and to remove. A key begins with one of these kinds:

    EVENT  event id, route, arm         then the place of its pull, or else the order itself
    CLICK  scope, time, pull's stamp    then the place
    ORDER  scope, time                  then the place and the event id; only orders that a click may move
    VOID   scope, stamp                 then the place
    PULL   scope, stamp                 then the place

The *scope* is an arm's or `ANY_ARM`: a pull or a click is under both. An arm's is its column, in two bytes, or in a
catalogue a hash of its name, in six. The first byte tells which.
"""

import base64
import hashlib
import struct
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

import orjson

from afterpull_policies.evidence.outcome import Refund, Reward, Search
from afterpull_policies.evidence.signals import LONG

from .experiment import Experiment
from .keys import PAGE, Address
from .record import Record

# New pulls come last, so that a unit's selects seldom write where its orders read.
EVENT, CLICK, ORDER, VOID, PULL = b"a", b"b", b"c", b"d", b"e"
ANY_ARM = 0xFFFF
UNIT_BYTES = 8
END = b"\xff" * 48  # added to a prefix, sorts after every key that has it

# A *stamp* orders a unit's pulls: the millisecond, then a count within it, then the slots from last to first.
SLOT_BITS, _COUNT_BITS = 6, 10
_FIRST_SLOT = (1 << SLOT_BITS) - 1
_HASH_BYTES, _TIME_BYTES, _STAMP_BYTES, _PAGE_BYTES, _PLACE_BYTES = 8, 6, 8, 8, 17
_COLUMN_BYTES, _NAME_BYTES, _NAME_MARK = 2, 6, 0x80  # no column's first byte is as high
_STRAY = struct.Struct("<dddddqqH?")


class Route(bytes, Enum):
    """How a line of an order was posted."""

    UNIT = b"u"
    UNIT_AND_ARM = b"a"
    SINGLE_PULL = b"p"
    SLATE_PULL = b"s"
    UNKNOWN = b"?"  # format 2 did not keep that of an order that went to no pull


class Stray(NamedTuple):
    """A line of an order that is on no pull. It is kept so that it counts once, and its refund goes nowhere."""

    prefix: bytes  # of its key
    order: Reward  # its times count from 1970
    is_counted: bool  # as unattributed. One that came too late for its pull is not

    @property
    def is_from_format_2(self) -> bool:
        """Then nothing is known of it but that it went to no pull."""
        return self.prefix[1 + _HASH_BYTES] == Route.UNKNOWN[0]

    @property
    def key(self) -> bytes:
        amount, occurred, posted, _, revision, first_revision, search, refund, _ = self.order
        slack_ms, numbers = search.slack_ms if search else 0, (amount, occurred, posted, *(refund or (amount, 0)))
        return self.prefix + _STRAY.pack(*numbers, revision, first_revision, slack_ms, self.is_counted)


class BusyUnit(NamedTuple):
    """One that makes an implausible share of the selects."""

    seen_ms: int
    unit_hash: str
    share: float

    @classmethod
    def decode(cls, stored: bytes) -> "BusyUnit":
        return cls(*orjson.loads(stored))

    def encode(self) -> bytes:
        return orjson.dumps(tuple(self))


def unit_hash(experiment: Experiment, unit: str) -> bytes:
    return hashlib.blake2b(unit.encode(), key=experiment.salt.encode(), person=b"unit", digest_size=UNIT_BYTES).digest()


@lru_cache(maxsize=4_096)
def event_hash(signal: int, event_id: str | None) -> bytes:
    """Of a reward's `identity`: a cart and an order may have the same id."""
    person = b"" if signal == LONG else bytes([signal])
    return hashlib.blake2b(str(event_id).encode(), person=person, digest_size=_HASH_BYTES).digest()


def encode_place(address: Address) -> bytes:
    return bytes.fromhex(address.page.removeprefix(PAGE)) + base64.urlsafe_b64decode(address.secret)


def decode_place(home: str, shard: int, place: bytes) -> Address:
    return Address(
        home, shard, PAGE + place[:_PAGE_BYTES].hex(), base64.urlsafe_b64encode(place[_PAGE_BYTES:]).decode()
    )


def keys_of(address: Address, record: Record, rewards: Iterable[Reward] | None = None) -> set[bytes]:
    """If some of its `rewards` are given, the keys of the others are left out."""
    place, outcome, scopes = encode_place(address), record.outcome, (ANY_ARM, scope_in(record))
    slot = 0 if record.slot is None else _FIRST_SLOT - record.slot
    stamps = [(showing << SLOT_BITS | slot).to_bytes(_STAMP_BYTES) for showing in showings_of(record)]
    events = [(it, event_hash(*it.identity)) for it in (outcome.rewards if rewards is None else rewards) if it.event_id]
    keys = {event_prefix(event, *route_of(record, reward)) + place for reward, event in events}
    if outcome.void:
        return keys | {scoped(VOID, ANY_ARM) + stamp + place for stamp in stamps}
    keys.update(scoped(PULL, scope) + stamp + place for scope in scopes for stamp in stamps)
    if clicks := clicks_of(record):
        made = (first_showing(record.time_ms) << SLOT_BITS | slot).to_bytes(_STAMP_BYTES)
        keys.update(timed(CLICK, scope, time_ms) + made + place for scope in scopes for time_ms in clicks)
    for reward, event in events:
        if reward.search and not reward.names_pull:
            keys.add(timed(ORDER, route_of(record, reward)[1], latest_ms(reward.search)) + place + event)
    return keys


def changed_keys(address: Address, before: Record, after: Record) -> tuple[set[bytes], set[bytes]]:
    """Those to remove, and those to add."""
    same = {*before.outcome.rewards} & {*after.outcome.rewards} if before.outcome.void == after.outcome.void else ()
    old, new = (
        keys_of(address, it, [reward for reward in it.outcome.rewards if reward not in same]) for it in (before, after)
    )
    return old - new, new - old


def showings_of(record: Record) -> tuple[int, ...]:
    """A *showing* is a stamp without its slot. A pull has another each time that a sticky unit goes back to it."""
    return (first_showing(record.time_ms),) if record.showings is None else record.showings


def first_showing(time_ms: int) -> int:
    return time_ms << _COUNT_BITS


def time_of(showing: int) -> int:
    return showing >> _COUNT_BITS


def clicks_of(record: Record) -> tuple[int, ...]:
    short = record.outcome.short
    return (record.time_ms + round(short.occurred * 1000), *record.clicks) if short and short.amount > 0 else ()


def latest_ms(search: Search) -> int:
    return search.occurred_ms + search.slack_ms


def route_of(record: Record, reward: Reward) -> tuple[Route, int]:
    if reward.search is None:
        return Route.SLATE_PULL if record.slate else Route.SINGLE_PULL, scope_in(record)
    return (Route.UNIT_AND_ARM, scope_in(record)) if reward.search.names_arm else (Route.UNIT, ANY_ARM)


def scope_in(record: Record) -> int:
    return _scope_of_name(record.name) if record.name else record.arm


def scope_of(experiment: Experiment, arm: str | None) -> int:
    if arm is None:
        return ANY_ARM
    return _scope_of_name(arm) if experiment.definition.catalog else experiment.column_of[arm]


def scoped(kind: bytes, scope: int) -> bytes:
    return kind + scope.to_bytes(_NAME_BYTES if scope > ANY_ARM else _COLUMN_BYTES)


def timed(kind: bytes, scope: int, time_ms: int) -> bytes:
    """Sorts before every key of that millisecond, and after those of the one before."""
    return scoped(kind, scope) + max(time_ms, 0).to_bytes(_TIME_BYTES)


def shown(kind: bytes, scope: int, showing: int) -> bytes:
    return scoped(kind, scope) + (max(showing, 0) << SLOT_BITS).to_bytes(_STAMP_BYTES)


def event_prefix(event: bytes, route: Route, arm: int | None) -> bytes:
    """Without an arm, it is the prefix of all arms'."""
    return EVENT + event + (route.value if arm is None else scoped(route.value, arm))


def time_in(key: bytes) -> int:
    return int.from_bytes(_after_scope(key)[:_TIME_BYTES])


def stamp_in(key: bytes) -> bytes:
    return _after_scope(key)[:_STAMP_BYTES]


def showing_in(key: bytes) -> int:
    return int.from_bytes(stamp_in(key)) >> SLOT_BITS


def is_in_slate(key: bytes) -> bool:
    return bool(stamp_in(key)[-1] & _FIRST_SLOT)


def pull_time_in(click: bytes) -> int:
    return int.from_bytes(_after_scope(click)[_TIME_BYTES : 2 * _TIME_BYTES])


def place_in(key: bytes) -> bytes:
    return key[-_PLACE_BYTES - _HASH_BYTES : -_HASH_BYTES] if key.startswith(ORDER) else key[-_PLACE_BYTES:]


def event_in(order: bytes) -> bytes:
    return order[-_HASH_BYTES:]


def is_stray(event: bytes) -> bool:
    return len(event) > _STRAY.size


def stray_in(event: bytes, signal: int, event_id: str | None) -> Stray:
    amount, occurred, posted, first_amount, after, *revisions, slack_ms, is_counted = _STRAY.unpack(
        event[-_STRAY.size :]
    )
    search = Search(round(occurred * 1000), slack_ms, names_arm=event[1 + _HASH_BYTES] == Route.UNIT_AND_ARM[0])
    refund = None if first_amount == amount else Refund(first_amount, after)
    order = Reward(amount, occurred, posted, event_id, *revisions)._replace(search=search, refund=refund, signal=signal)
    return Stray(event[: -_STRAY.size], order, is_counted)


def _scope_of_name(arm: str) -> int:
    """It is compared only among one unit's pulls, so 40 bits of hash are plenty."""
    return int.from_bytes(bytes([_NAME_MARK]) + hashlib.blake2b(arm.encode(), digest_size=_NAME_BYTES - 1).digest())


def _after_scope(key: bytes) -> bytes:
    return key[1 + (_NAME_BYTES if key[1] == _NAME_MARK else _COLUMN_BYTES) :]
