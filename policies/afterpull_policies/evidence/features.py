"""Features, one set at a time as canonical JSON, and many together as numbers."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import orjson

from ..arrays import Floats

Value: TypeAlias = str | bool | int | float
Side: TypeAlias = Literal["visitor", "arm", "offer"]
Described: TypeAlias = Mapping[Side, Sequence[Mapping[str, Value | None]]]  # for each side, the features of each row


class Feature(NamedTuple):
    """A name that is sent with numbers and with text is two features."""

    name: str
    is_number: bool
    side: Side = "visitor"


ARM_NAME = Feature("", is_number=False, side="arm")  # no user's feature has an empty name


def encode_features(features: Mapping[str, Value | None]) -> bytes:
    """Those that mean the same have the same bytes: an unknown value is left out, and 31.0 is 31."""
    known = {
        name: value if type(value) is str else _plain(value)
        for name, value in features.items()
        if value is not None and value == value
    }
    # These are kept by the million, and orjson's own result holds on to a buffer of 4 KB, so it is copied.
    return bytes(memoryview(orjson.dumps(known, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY)))


def code_of(level: str | bool) -> int:
    """A category's level as a number, so that a user id costs no more room than a country."""
    return int(level) if isinstance(level, bool) else zlib.crc32(level.encode())


def codes_of(names: Iterable[str]) -> list[int]:
    return list(map(zlib.crc32, map(str.encode, names)))


def entries_of(rows: Iterable[Any], name: str) -> list[Any]:
    """From dicts, with None where one lacks it. A select reads hundreds, so no Python runs for each."""
    return list(map(dict.get, rows, repeat(name)))


def values_of(rows: Sequence[Mapping[str, Value | None]], feature: Feature) -> Floats:
    """Numbers, or the codes of levels. What is unknown is NaN."""
    cells = entries_of(rows, feature.name)
    types = set(map(type, cells))  # mostly there is one, and no cell needs a look of its own
    if feature.is_number:
        return np.array(cells if types <= {int, float} else [it if is_number(it) else None for it in cells], float)
    if types <= {str}:
        return np.array(codes_of(cells), float)
    if types == {bool}:
        return np.array(cells, float)
    return np.array([code_of(it) if isinstance(it, str | bool) else None for it in cells], float)


def is_number(value: Value | None) -> bool:
    return type(value) in (int, float)


def table_of(described: Described, features: Sequence[Feature]) -> Floats:
    """(rows, features)"""
    values = np.empty((len(features), len(described["visitor"])))
    for row, feature in zip(values, features, strict=True):
        row[:] = values_of(described[feature.side], feature)
    return values.T


def _plain(value: Value) -> Value:
    if isinstance(value, str | bool):
        return value
    number = float(value)
    return int(value) if number.is_integer() and abs(number) < 2**63 else number
