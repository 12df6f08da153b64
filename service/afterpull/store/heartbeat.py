"""The time as the workers last had it, by which a new worker can judge the store's clock."""

from typing import NamedTuple

import orjson

from .interface import HEAD, Change, Store

_SPACE, _CELL = "clock", "heartbeat"


class Heartbeat(NamedTuple):
    """In seconds since 1970."""

    time: float
    steady_since: float  # when workers began to run without a long gap
    probation: float  # for how long after that nothing expires
    follows_gap: bool  # and not merely a start with no heartbeat


async def read_heartbeat(store: Store) -> Heartbeat | None:
    stored = (await store.read(_SPACE, {HEAD: [_CELL]}))[HEAD].get(_CELL)
    return Heartbeat(*orjson.loads(stored)[: len(Heartbeat._fields)]) if stored else None


async def write_heartbeat(store: Store, heartbeat: Heartbeat) -> None:
    change = Change(even_if_full=True)
    change.put[HEAD][_CELL] = orjson.dumps(tuple(heartbeat))
    await store.commit(_SPACE, change)
