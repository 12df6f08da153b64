"""Reading what format 1 stored. Its records are read where they lie, for as long as they are retained."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.outcome import Reward
from afterpull_policies.evidence.rules import STEP_SCALE_PER_ARM

from .interface import Cells

TIMELINE = "timeline"  # a bucket, and its main cell

_RENAMED = {"slots": "columns", "groups": "sides", "life": "generation"}
_SHORT, _LONG, _EVENTS = (1 << bit for bit in (3, 4, 5))
_REWARD = struct.Struct("<d5s5s")  # amount, and milliseconds until it occurred and was posted
_LENGTH = struct.Struct("<I")


def experiment_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    definition = fields["definition"]
    return {_RENAMED.get(name, name): value for name, value in fields.items()} | {
        "format": 1,
        "upgrading": True,
        "longest_delay": definition["window_seconds"] + definition["grace_seconds"],
        "step_scale": STEP_SCALE_PER_ARM * len(definition["arms"]),
    }


def record_body(body: bytes, flags: int) -> tuple[Reward | None, tuple[Reward, ...], bytes]:
    """The short reward, the long ones, and the eligible arms."""
    short = None
    long: tuple[Reward, ...] = ()
    if flags & _SHORT:
        short, body = _reward(body), body[_REWARD.size :]
    if flags & _LONG:
        long, body = (_reward(body),), body[_REWARD.size :]
    elif flags & _EVENTS:
        end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
        long, body = tuple(Reward(*event) for event in orjson.loads(body[_LENGTH.size : end])), body[end:]
    return short, long, body


def _reward(packed: bytes) -> Reward:
    amount, occurred, posted = _REWARD.unpack_from(packed)
    return Reward(amount, int.from_bytes(occurred) / 1000, int.from_bytes(posted) / 1000)


class Spells(NamedTuple):
    """The pulls between neighbouring snapshots of the timeline."""

    bounds: Floats  # (spells + 1,)
    mean_times: Floats
    pulls: Floats  # (spells, columns), voided ones too


def spells(timeline: Cells, served: Floats, served_time: float, now: float) -> Spells:
    """`served` by column and `served_time` are the running totals that the timeline took snapshots of."""
    marks = int(timeline.get("marks", 1))
    rows = np.zeros((2 + len(served), marks + 1))
    stored = np.frombuffer(timeline.get(TIMELINE, b""), "<f8").reshape(-1, marks)
    rows[: len(stored), :marks] = stored
    rows[:, marks] = [max(now, rows[0].max()), served_time, *served]
    bounds, pulls = rows[0], np.maximum(np.diff(rows[2:]), 0).T
    mean_times = np.clip(np.diff(rows[1]) / np.maximum(pulls.sum(axis=1), 1), bounds[:-1], bounds[1:])
    return Spells(bounds, mean_times, pulls)
