"""The arms that one request offers, with their features, and what a pull keeps of them."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import orjson

from .features import ARM_NAME, Feature, Value, codes_of, encode_features, entries_of, is_number

Features: TypeAlias = Mapping[str, Value | None]

_HASHES = ("set", "lowest", "second lowest", "highest")
_SIGNATURE = struct.Struct(f"<?{len(_HASHES)}H")


@dataclass(frozen=True)
class Candidates:
    arms: Sequence[str]  # distinct
    features: Sequence[Features]
    boosts: Sequence[float] | None = None  # None if all are 1
    _medians: dict[str, float] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def plain(cls, arms: Sequence[str]) -> "Candidates":
        return cls(arms, [{}] * len(arms))

    @property
    def is_boosted(self) -> bool:
        return len(set(self.boosts or ())) > 1

    @cached_property
    def encoded(self) -> bytes:
        return orjson.dumps((self.arms, self.features, self.boosts), option=orjson.OPT_SORT_KEYS)

    def position(self, arm: str | None) -> int | None:
        return self.arms.index(arm) if arm and arm in self.arms else None

    def at(self, positions: Sequence[int]) -> "Candidates":
        arms, features = [self.arms[at] for at in positions], [self.features[at] for at in positions]
        return Candidates(arms, features, self.boosts and [self.boosts[at] for at in positions])

    def shown(self, position: int, *, is_held_out: bool = False) -> "Shown":
        own = self.features[position]
        medians = list(map(self._median, _numbers_in(own)))
        offer = _SIGNATURE.pack(is_held_out, *self._signature) + struct.pack(f"<{len(medians)}d", *medians)
        return Shown(self.arms[position], encode_features(own), offer)

    def _median(self, name: str) -> float:
        if name not in self._medians:
            values = entries_of(self.features, name)
            numbers = sorted(values if set(map(type, values)) <= {int, float} else filter(is_number, values))
            self._medians[name] = float(numbers[len(numbers) // 2])
        return self._medians[name]

    @cached_property
    def _signature(self) -> list[int]:
        codes = sorted(codes_of(self.arms))
        return [it & 0xFFFF for it in (sum(codes), codes[0], codes[len(codes) > 1], codes[-1])]


class Shown(NamedTuple):
    """The candidate that a pull went to.

    Which arms were offered may say much of a request: an ad that is retrieved for poor queries is not a poor ad. A
    pull cannot keep them all, so `offer` sums them up. It has a hash of the whole set; the extremes of the arms'
    hashes, which similar sets share (MinHash); and the candidates' median of each number, so that a ranker's score is
    judged against the others.
    """

    arm: str = ""
    features: bytes = b""  # JSON
    offer: bytes = b""  # empty if a log does not tell

    def described(self) -> tuple[dict[str, Value], dict[str, Value]]:
        """The features of the arm, with its name as `ARM_NAME`, and those of the offer."""
        if not self.arm:
            return {}, {}
        own, offer = orjson.loads(self.features), dict[str, Value]()
        if self.offer:
            is_held_out, *signature = _SIGNATURE.unpack_from(self.offer)
            medians = (it for (it,) in struct.iter_unpack("<d", self.offer[_SIGNATURE.size :]))
            offer = {"held out": is_held_out, **dict(zip(_HASHES, map(str, signature), strict=True))}
            offer |= {median_of(name).name: it for name, it in zip(_numbers_in(own), medians, strict=True)}
        return own | {ARM_NAME.name: self.arm}, offer


NOT_SHOWN = Shown()


def median_of(number: str) -> Feature:
    return Feature(f"median {number}", is_number=True, side="offer")


def _numbers_in(features: Features) -> list[str]:
    return sorted([name for name, value in features.items() if is_number(value)])
