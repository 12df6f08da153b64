"""A *roster* is one version of an experiment's list of arms. A record names its eligible arms by a bit for each."""

import numpy as np

from afterpull_policies.arrays import Bools, Ints

_COLUMN = "<u2"


def encode_roster(columns: Ints) -> bytes:
    return columns.astype(_COLUMN).tobytes()


def decode_roster(stored: bytes) -> Ints:
    return np.frombuffer(stored, _COLUMN).astype(np.intp)


def encode_eligible(eligible: Bools | None) -> bytes:
    return b"" if eligible is None else np.packbits(eligible).tobytes().rstrip(b"\0")


def eligible_columns(eligible: bytes, roster: Ints) -> Ints:
    return roster[np.unpackbits(np.frombuffer(eligible, np.uint8)).nonzero()[0]] if eligible else roster
