"""The cells of the unit index, which finds a user's pulls. Only the salted hash of a unit is ever stored."""

import base64
import hashlib
import struct
from typing import NamedTuple

from .experiment import Experiment
from .keys import PAGE, UNITS, Address

SINGLE, CLICK = 0xFF, 0xFE  # in place of a slot
ENTRIES_PER_CHUNK = 32
UNATTRIBUTED = b"-"  # in place of an address

_HASH_BYTES = 8
_BUCKET_DIGITS = 3
_CHUNKS = struct.Struct("<II")
_ENTRY = struct.Struct("<B6sH17s")
_PAGE_BYTES = 8
_PLACE_BYTES = 17


class Entry(NamedTuple):
    """A pull, or a click on it."""

    slot: int
    time_ms: int  # of the pull
    arm: int
    place: bytes


class UnitLog(NamedTuple):
    """A unit's newest entries. Older ones are in numbered chunks, so that a bot's pull costs no more than any other."""

    chunks: range = range(0)
    entries: tuple[Entry, ...] = ()


def unit_hash(experiment: Experiment, unit: str) -> bytes:
    return hashlib.blake2b(
        unit.encode(), key=experiment.salt.encode(), person=b"unit", digest_size=_HASH_BYTES
    ).digest()


def log_cell(unit: bytes, chunk: int | None = None) -> tuple[str, str]:
    digits = unit.hex()
    return UNITS + digits[:_BUCKET_DIGITS], digits[_BUCKET_DIGITS:] + ("" if chunk is None else f"#{chunk}")


def event_cell(unit: bytes, event_id: str) -> tuple[str, str]:
    bucket, name = log_cell(unit)
    return bucket, f"{name}:{hashlib.blake2b(event_id.encode(), digest_size=_HASH_BYTES).hexdigest()}"


def encode_place(address: Address) -> bytes:
    return bytes.fromhex(address.page.removeprefix(PAGE)) + base64.urlsafe_b64decode(address.secret)


def encode_far_place(address: Address) -> bytes:
    """For a shard other than the pull's."""
    return encode_place(address) + bytes([address.shard])


def decode_place(home: str, shard: int, place: bytes) -> Address:
    """`shard` is the one that holds `place`."""
    page, secret = place[:_PAGE_BYTES].hex(), base64.urlsafe_b64encode(place[_PAGE_BYTES:_PLACE_BYTES]).decode()
    return Address(home, place[-1] if len(place) > _PLACE_BYTES else shard, PAGE + page, secret)


def encode_log(log: UnitLog) -> bytes:
    entries = (_ENTRY.pack(slot, time_ms.to_bytes(6), arm, place) for slot, time_ms, arm, place in log.entries)
    return _CHUNKS.pack(log.chunks.start, log.chunks.stop) + b"".join(entries)


def decode_log(stored: bytes) -> UnitLog:
    if not stored:
        return UnitLog()
    rows = _ENTRY.iter_unpack(stored[_CHUNKS.size :])
    entries = tuple(Entry(slot, int.from_bytes(time), arm, place) for slot, time, arm, place in rows)
    return UnitLog(range(*_CHUNKS.unpack_from(stored)), entries)
