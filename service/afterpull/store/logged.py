"""The candidates that some pulls keep, so that replay can score another policy on them."""

import zlib
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import orjson
from typing_extensions import TypedDict

from afterpull_policies.evidence.candidates import Candidates

_SIZE_BYTES = 4
_FIELD_BYTES = 50  # that naming the fields of one candidate adds


class Logged(TypedDict):
    arm: str
    features: dict[str, Any]
    boost: float
    probability: float  # of this pull's slot


def encode_logged(candidates: Candidates, probabilities: Sequence[float]) -> bytes:
    """Their size as JSON comes first, so that an export can plan its pages without unpacking them."""
    text = orjson.dumps([candidates.arms, candidates.features, candidates.boosts, probabilities])
    return (len(text) + _FIELD_BYTES * len(probabilities)).to_bytes(_SIZE_BYTES) + zlib.compress(text, 1)


def written_size(stored: bytes) -> int:
    return int.from_bytes(stored[:_SIZE_BYTES])


def decode_logged(stored: bytes) -> list[Logged]:
    arms, features, boosts, probabilities = orjson.loads(zlib.decompress(stored[_SIZE_BYTES:]))
    return [
        {"arm": arm, "features": its, "boost": boost, "probability": probability}
        for arm, its, boost, probability in zip(arms, features, boosts or repeat(1.0), probabilities, strict=False)
    ]
