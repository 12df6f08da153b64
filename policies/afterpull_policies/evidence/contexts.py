"""Contexts, one at a time as canonical JSON, and many together as a table of numbers."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import orjson
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from .entries import ALL_ARMS

Value: TypeAlias = str | bool | int | float
Context: TypeAlias = bytes
NO_FEATURES: Context = b"{}"

ARM = np.dtype("<u2")

MOST_FEATURES = 200  # in a table; requests may each name others
_MOST_LABELS = 200  # per feature


def encode_context(features: Mapping[str, Value | None]) -> Context:
    """Contexts that mean the same have the same bytes: an unknown value is left out, and 31.0 is 31."""
    known = {name: _plain(value) for name, value in features.items() if value is not None and value == value}
    return orjson.dumps(known, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY)


def offer_bytes(eligible: Bools) -> bytes:
    return b"" if eligible.all() else np.flatnonzero(eligible).astype(ARM).tobytes()


def _plain(value: Value) -> Value:
    if isinstance(value, str | bool):
        return value
    number = float(value)
    return int(value) if number.is_integer() and abs(number) < 2**63 else number


class Request(NamedTuple):
    """All that a choice may depend on, beside the time and the slot."""

    context: Context
    offer: bytes = b""  # the eligible arms, as `ARM` numbers; empty if all were
    offer_number: int = ALL_ARMS  # as the table of evidence has it


class Feature(NamedTuple):
    """A name that is sent with numbers and with text is two features."""

    name: str
    is_number: bool


def code_of(level: str | bool) -> int:
    """A category's level as a number, so that a user id costs no more room than a country."""
    return int(level) if isinstance(level, bool) else zlib.crc32(level.encode())


def values_of(contexts: Sequence[Mapping[str, Value]], features: Sequence[Feature]) -> Floats:
    """(contexts, features): numbers, and the codes of levels. What is unknown is NaN."""
    values = np.empty((len(features), len(contexts)))
    for row, (name, is_number) in zip(values, features, strict=True):
        cells = [context.get(name) for context in contexts]
        if is_number:
            row[:] = [cell if type(cell) in (int, float) else np.nan for cell in cells]
        else:
            row[:] = [code_of(cell) if type(cell) in (str, bool) else np.nan for cell in cells]  # type: ignore[arg-type]
    return values.T


@dataclass
class ContextTable:
    """Distinct requests. A feature gets a column when it is first seen, while there is room."""

    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # a hash of each
    features: list[Feature] = field(default_factory=list)
    values: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    labels: dict[str, dict[int, str | bool]] = field(default_factory=dict)  # the commonest levels, by their codes
    overflow: str | None = None  # a feature for which there was no room
    offers: list[bytes] = field(default_factory=list)
    offer_numbers: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def size(self) -> int:
        return self.values.size + sum(map(len, self.offers)) // ARM.itemsize

    def offered(self, arms: int) -> csr_array:
        """(requests, arms)"""
        ends = np.cumsum([0, *map(len, self.offers)]) // ARM.itemsize
        offered = np.frombuffer(b"".join(self.offers), ARM).astype(np.int32)
        return csr_array((np.ones(len(offered)), offered, ends), (len(self.offers), arms))

    def rows_of(self, requests: Sequence[Request]) -> Ints:
        """Adds those that are new."""
        key_of = {request: _key(request) for request in set(requests)}
        row_of = dict(zip(self.keys.tolist(), range(len(self.keys)), strict=True))
        if new := sorted(request for request, key in key_of.items() if key not in row_of):
            row_of |= {key_of[request]: row for row, request in enumerate(new, len(self.keys))}
            self.keys = np.append(self.keys, [key_of[request] for request in new])
            self.offers += [request.offer for request in new]
            self.offer_numbers = np.append(self.offer_numbers, [request.offer_number for request in new])
            self._append([orjson.loads(request.context) for request in new])
        return np.array([row_of[key_of[request]] for request in requests], np.intp)

    def keep(self, rows: Ints) -> None:
        """Drop all other rows, and what only they needed. Once the table is full, rare features make room."""
        values, self.offers = self.values[rows], [self.offers[row] for row in rows.tolist()]
        self.offer_numbers = self.offer_numbers[rows]
        known = (~np.isnan(values)).sum(axis=0)
        used = np.flatnonzero(known > (1 if len(self.features) >= MOST_FEATURES else 0))
        self.keys, self.values, self.features = self.keys[rows], values[:, used], [self.features[at] for at in used]
        labels, self.labels = self.labels, {}
        for (name, is_number), column in zip(self.features, self.values.T, strict=True):
            if not is_number:
                codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
                common = codes[np.argsort(-counts, kind="stable")[:_MOST_LABELS]].astype(int).tolist()
                self.labels[name] = {code: labels[name][code] for code in common if code in labels[name]}

    def _append(self, contexts: list[dict[str, Value]]) -> None:
        seen = {Feature(name, not isinstance(value, str | bool)) for it in contexts for name, value in it.items()}
        new, room = sorted(seen.difference(self.features)), MOST_FEATURES - len(self.features)
        if len(new) > room:
            new.sort(key=lambda feature: -sum(feature.name in context for context in contexts[:_MOST_LABELS]))
        self.overflow = new[room].name if len(new) > room else self.overflow if new else None
        self.features += new[:room]
        old = np.pad(self.values, [(0, 0), (0, len(new[:room]))], constant_values=np.nan)
        self.values = np.vstack([old, values_of(contexts, self.features)])
        for name, is_number in self.features:
            if not is_number:
                levels = {level for context in contexts if isinstance(level := context.get(name), str | bool)}
                self.labels.setdefault(name, {}).update({code_of(level): level for level in levels})


def _key(request: Request) -> int:
    number = b"%d" % request.offer_number if request.offer_number else b""
    return int.from_bytes(hashlib.blake2b(request.context + number, digest_size=8).digest(), signed=True)
