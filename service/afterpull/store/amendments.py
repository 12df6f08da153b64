"""A numbered log of the changes to pulls that had closed, so that an export which has passed them can catch up."""

import struct
from typing import NamedTuple

from .keys import AMENDMENTS, PULLS_PER_PAGE

_HEADER = struct.Struct("<Q17s")


class Amendment(NamedTuple):
    time_ms: int
    place: bytes
    record: bytes  # a copy, since the pull may expire before the export comes


def cell_of(number: int) -> tuple[str, str]:
    return f"{AMENDMENTS}{number // PULLS_PER_PAGE:010x}", str(number % PULLS_PER_PAGE)


def encode(amendment: Amendment) -> bytes:
    return _HEADER.pack(amendment.time_ms, amendment.place) + amendment.record


def decode(stored: bytes) -> Amendment:
    time_ms, place = _HEADER.unpack_from(stored)
    return Amendment(time_ms, place, stored[_HEADER.size :])
