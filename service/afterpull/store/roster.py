"""A *roster* is one version of an experiment's list of arms. A record names its eligible arms by their places in it."""

import struct
from collections.abc import Sequence

import numpy as np

from afterpull_policies.arrays import Ints

_COLUMN = "<u2"
_LIST_MARK = b"\0"  # a bitmap never ends in this


def encode_roster(columns: Ints) -> bytes:
    return columns.astype(_COLUMN).tobytes()


def decode_roster(stored: bytes) -> Ints:
    return np.frombuffer(stored, _COLUMN).astype(np.intp)


def encode_eligible(positions: Sequence[int] | None) -> bytes:
    """From ascending positions in the roster: a bit for each arm or, if that is shorter, their list."""
    if positions is None:
        return b""
    bitmap_bytes = positions[-1] // 8 + 1
    if 2 * len(positions) + len(_LIST_MARK) < bitmap_bytes:
        return struct.pack(f"<{len(positions)}H", *positions) + _LIST_MARK
    return sum(1 << (8 * bitmap_bytes - 1 - position) for position in positions).to_bytes(bitmap_bytes)


def eligible_columns(eligible: bytes, roster: Ints) -> Ints:
    if eligible.endswith(_LIST_MARK):
        return roster[decode_roster(eligible.removesuffix(_LIST_MARK))]
    return roster[np.unpackbits(np.frombuffer(eligible, np.uint8)).nonzero()[0]] if eligible else roster


def eligible_count(eligible: bytes) -> int:
    return len(eligible) // 2 if eligible.endswith(_LIST_MARK) else int.from_bytes(eligible).bit_count()
