"""Which shard a request belongs to."""

import hashlib
from typing import NamedTuple

from ..schema import limits
from ..storage.experiment import Experiment, Layout

_SPREADING_MS = 600_000  # far longer than a new layout takes to reach every shard
_JUMP_MULTIPLIER = 2862933555777941757


class Route(NamedTuple):
    shard: int | None  # None if any will do
    earlier: list[int]  # where the request would have gone under recent layouts, the latest first


def route_of_select(experiment: Experiment, unit: str | None, request_id: str | None, now_ms: int) -> Route:
    sticky_seconds = experiment.definition.sticky_seconds if unit else 0
    memory_seconds = max(sticky_seconds, limits.REQUEST_ID_SECONDS if request_id else 0)
    return _route(experiment, unit, request_id, now_ms - memory_seconds * 1000 if memory_seconds else None)


def route_of_reward(experiment: Experiment, unit: str, now_ms: int) -> Route:
    return _route(experiment, unit, None, now_ms - experiment.retention_ms - experiment.page_span_ms)


def _route(experiment: Experiment, unit: str | None, request_id: str | None, since_ms: float | None) -> Route:
    def shard_under(layout: Layout) -> int | None:
        key = unit if layout.by_unit and unit else request_id
        return None if key is None else _jump(key, experiment.salt, layout.shards)

    shard = shard_under(experiment.layout)
    if since_ms is None or not experiment.old_layouts:
        return Route(shard, [])
    recent = (layout for layout, end_ms in reversed(experiment.old_layouts) if end_ms + _SPREADING_MS > since_ms)
    return Route(shard, [it for it in dict.fromkeys(map(shard_under, recent)) if it is not None and it != shard])


def _jump(key: str, salt: str, shards: int) -> int:
    """Lamping and Veach's jump consistent hash: when shards are added, a key stays or goes to a new one."""
    state = int.from_bytes(hashlib.blake2b(key.encode(), key=salt.encode(), person=b"shard", digest_size=8).digest())
    shard = following = 0
    while following < shards:
        shard, state = following, (state * _JUMP_MULTIPLIER + 1) % 2**64
        following = ((shard + 1) << 31) // ((state >> 33) + 1)
    return shard
