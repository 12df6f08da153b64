"""What format 2 stored differently: its unit index, and no `refund_seconds`. Its records are read as they are.

`migration` reads its evidence.
"""

from enum import IntEnum
from typing import NamedTuple

from ..schema.definition import DEFAULT_REFUND_SECONDS
from .experiment import Experiment

UNITS = "u:"
STRAYS = "x:"  # each cell is named BUCKET/CELL, after a cell of the unit index
UNATTRIBUTED = b"-"


class Phase(IntEnum):
    """Of building the new index. Each is named after what it reads."""

    RECENT_PULLS = 1  # after these, sticky selects can be answered
    ALL_PULLS = 2
    STRAYS = 3  # after these, orders can
    OLD_INDEX = 4


class Reindexing(NamedTuple):
    phase: Phase
    upgraded_ms: int

    @classmethod
    def decode(cls, stored: bytes) -> "Reindexing":
        phase, upgraded_ms = map(int, stored.split())
        return cls(Phase(phase), upgraded_ms)

    def encode(self) -> bytes:
        return b"%d %d" % self


def upgraded(experiment: Experiment) -> Experiment:
    """A retention that is twice the window, with or without the grace, is taken to be the default."""
    if experiment.format > 2:
        return experiment
    definition = experiment.definition
    is_default = definition.retention_seconds / 2 in (definition.window_seconds, experiment.rules.open_for)
    definition = definition.changed({"refund_seconds": DEFAULT_REFUND_SECONDS if is_default else 0.0})
    upgrading = {"upgrading": True, "evidence_format": 1 if experiment.upgrading else 2}
    return experiment.changed({"format": 3, "definition": definition, **upgrading})


def stray_cell(name: str) -> tuple[str, str]:
    bucket, _, cell = name.partition("/")
    return bucket, cell


def unit_and_event(name: str) -> tuple[bytes, bytes]:
    """Their hashes."""
    unit, _, event = name.removeprefix(UNITS).replace("/", "").partition(":")
    return bytes.fromhex(unit), bytes.fromhex(event)
