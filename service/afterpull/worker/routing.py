"""Which shard a request belongs to."""

import hashlib
from typing import NamedTuple

from ..schema import limits
from ..store.experiment import Experiment, Layout

SPREADING_MS = 600_000  # far longer than a new layout takes to reach every shard
_JUMP_MULTIPLIER = 2862933555777941757


class Candidates(NamedTuple):
    shard: int | None  # None if any will do
    earlier: list[int]  # where the request would have gone under earlier layouts, if that may still matter


def candidates_for(experiment: Experiment, unit: str | None, request_id: str | None, now_ms: int) -> Candidates:
    def matters(layout: Layout, end_ms: int) -> bool:
        is_remembered = request_id and now_ms < end_ms + SPREADING_MS + limits.REQUEST_ID_SECONDS * 1000
        return bool(is_remembered or (unit and layout.by_unit and experiment.indexes_units))

    layouts = experiment.layout, *(layout for layout, end_ms in experiment.old_layouts if matters(layout, end_ms))
    shard, *earlier = (shard_under(layout, experiment.salt, unit, request_id) for layout in layouts)
    return Candidates(shard, sorted({it for it in earlier if it is not None and it != shard}))


def shard_under(layout: Layout, salt: str, unit: str | None, request_id: str | None) -> int | None:
    key = unit if layout.by_unit and unit else request_id
    return None if key is None else _jump(key, salt, layout.shards)


def _jump(key: str, salt: str, shards: int) -> int:
    """Lamping and Veach's jump consistent hash: when shards are added, a key stays or goes to a new one."""
    state = int.from_bytes(hashlib.blake2b(key.encode(), key=salt.encode(), person=b"shard", digest_size=8).digest())
    shard = following = 0
    while following < shards:
        shard, state = following, (state * _JUMP_MULTIPLIER + 1) % 2**64
        following = ((shard + 1) << 31) // ((state >> 33) + 1)
    return shard
