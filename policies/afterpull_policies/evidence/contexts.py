"""Requests, as far as a choice may depend on them, and a table of many."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import orjson
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints
from .candidates import NOT_SHOWN, Shown
from .entries import ALL_ARMS
from .features import Described, Feature, Side, code_of, table_of

Context: TypeAlias = bytes  # as `encode_features` gives it

NO_FEATURES: Context = b"{}"
ARM = np.dtype("<u2")
MOST_FEATURES = 200  # of each side in a table; requests may each name others
_MOST_LABELS = 200  # per feature


def offer_bytes(eligible: Bools) -> bytes:
    return b"" if eligible.all() else np.flatnonzero(eligible).astype(ARM).tobytes()


class Request(NamedTuple):
    """All that a choice may depend on, beside the time and the slot."""

    context: Context
    offer: bytes = b""  # the eligible arms, as `ARM` numbers; empty if all were
    offer_number: int = ALL_ARMS  # as the table of evidence has it
    shown: Shown = NOT_SHOWN  # if it had candidates


def described(requests: Sequence[Request]) -> Described:
    shown = [request.shown.described() for request in requests]
    return {
        "visitor": [orjson.loads(request.context) for request in requests],
        "arm": [arm for arm, _ in shown],
        "offer": [offer for _, offer in shown],
    }


@dataclass
class ContextTable:
    """Distinct requests. A feature gets a column when it is first seen, while there is room."""

    keys: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # a hash of each
    features: list[Feature] = field(default_factory=list)
    values: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    labels: dict[Feature, dict[int, str | bool]] = field(default_factory=dict)  # the commonest levels, by their codes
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

    def column(self, feature: Feature) -> Floats:
        if feature not in self.features:
            return np.full(len(self.keys), np.nan)
        return np.ascontiguousarray(self.values[:, self.features.index(feature)])

    def of_side(self, side: Side) -> "ContextTable":
        columns = [at for at, feature in enumerate(self.features) if feature.side == side]
        return replace(self, features=[self.features[at] for at in columns], values=self.values[:, columns])

    def rows_of(self, requests: Sequence[Request]) -> Ints:
        """Adds those that are new."""
        key_of = {request: _key(request) for request in set(requests)}
        row_of = dict(zip(self.keys.tolist(), range(len(self.keys)), strict=True))
        if new := sorted(request for request, key in key_of.items() if key not in row_of):
            row_of |= {key_of[request]: row for row, request in enumerate(new, len(self.keys))}
            self.keys = np.append(self.keys, [key_of[request] for request in new])
            self.offers += [request.offer for request in new]
            self.offer_numbers = np.append(self.offer_numbers, [request.offer_number for request in new])
            self._append(described(new))
        return np.array([row_of[key_of[request]] for request in requests], np.intp)

    def joined(self, other: "ContextTable") -> "ContextTable":
        """With its rows after these."""
        features = list(dict.fromkeys([*self.features, *other.features]))
        values = np.full((len(self.keys) + len(other.keys), len(features)), np.nan)
        values[: len(self.keys), : len(self.features)] = self.values
        values[len(self.keys) :, list(map(features.index, other.features))] = other.values
        return ContextTable(
            np.r_[self.keys, other.keys],
            features,
            values,
            {it: self.labels.get(it, {}) | other.labels.get(it, {}) for it in self.labels | other.labels},
            self.overflow,
            self.offers + other.offers,
            np.r_[self.offer_numbers, other.offer_numbers],
        )

    def keep(self, rows: Ints) -> None:
        """Drop all other rows, and what only they needed. Once the table is full, rare features make room."""
        values, self.offers = self.values[rows], [self.offers[row] for row in rows.tolist()]
        self.offer_numbers = self.offer_numbers[rows]
        known = (~np.isnan(values)).sum(axis=0)
        used = np.flatnonzero(known > np.array([not self._room(it.side) for it in self.features]))
        self.keys, self.values, self.features = self.keys[rows], values[:, used], [self.features[at] for at in used]
        labels, self.labels = self.labels, {}
        for feature, column in zip(self.features, self.values.T, strict=True):
            if feature in labels:
                codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
                common = codes[np.argsort(-counts, kind="stable")[:_MOST_LABELS]].astype(int).tolist()
                self.labels[feature] = {code: labels[feature][code] for code in common if code in labels[feature]}

    def _room(self, side: Side) -> int:
        return MOST_FEATURES - sum(feature.side == side for feature in self.features)

    def _append(self, rows: Described) -> None:
        added, left_out = list[Feature](), list[Feature]()
        for side, its in rows.items():
            seen = {(name, not isinstance(value, str | bool)) for it in its for name, value in it.items()}
            new, room = sorted({Feature(*it, side) for it in seen}.difference(self.features)), self._room(side)
            if len(new) > room:
                new.sort(key=lambda feature: -sum(feature.name in it for it in its[:_MOST_LABELS]))
            added, left_out = added + new[:room], left_out + new[room:] * (side != "offer")
        self.overflow = left_out[0].name if left_out else self.overflow if added else None
        self.features += added
        old = np.pad(self.values, [(0, 0), (0, len(added))], constant_values=np.nan)
        self.values = np.vstack([old, table_of(rows, self.features)])
        for feature in self.features:
            if not feature.is_number and feature.side != "offer":
                levels = {level for it in rows[feature.side] if isinstance(level := it.get(feature.name), str | bool)}
                self.labels.setdefault(feature, {}).update({code_of(level): level for level in levels})


def _key(request: Request) -> int:
    number = b"%d" % request.offer_number if request.offer_number else b""
    arm, features, offer = request.shown
    return int.from_bytes(
        hashlib.blake2b(request.context + number + arm.encode() + features + offer, digest_size=8).digest(), signed=True
    )
