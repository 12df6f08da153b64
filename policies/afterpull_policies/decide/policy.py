"""What every policy is: functions from evidence and a small state to probabilities."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..evidence.evidence import Evidence
from ..model.beliefs import Beliefs

Assessment = TypeVar("Assessment")

_GROWTH_PER_REFIT = 0.02
_EARLY_GROWTH_PER_REFIT = 0.25
_LONGEST_INTERVAL = 5_000
_LONGEST_INTERVAL_PER_ARM = 50


def refit_interval(pulls: float, arms: int) -> int:
    """How many more pulls make the evidence worth another look: about 2% more, and at least one per arm."""
    early = min(pulls * _EARLY_GROWTH_PER_REFIT, max(arms, 10))
    longest = max(_LONGEST_INTERVAL, _LONGEST_INTERVAL_PER_ARM * arms)
    return math.ceil(min(max(pulls * _GROWTH_PER_REFIT, early, 1), longest))


class State(NamedTuple):
    """All that a policy remembers beside the evidence. Workers share it through the store."""

    active: Bools
    phase: Ints  # (runs, 1)

    @classmethod
    def initial(cls, runs: int, arms: int) -> "State":
        return cls(np.ones((runs, arms), dtype=bool, order="F"), np.ones((runs, 1), dtype=np.int64))


class Policy(ABC, Generic[Assessment]):
    """A rule that chooses. The same evidence, state and seed always give the same probabilities.

    A policy object holds no state. In every method, `eligible=None` means all arms.
    """

    learns: ClassVar[bool] = True
    sweeps: ClassVar[bool] = False  # pulls each candidate once, in a shuffled order, between decisions
    reads_table: ClassVar[bool] = False  # needs the evidence's table, not just its totals
    reads_context: ClassVar[bool] = False  # its assessment is `Beliefs`, which a context model may adapt
    fills_slates: ClassVar[bool] = False  # keeps no state, so that it can answer for many slots or offers at once

    @abstractmethod
    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Assessment:
        """The numbers that decisions are made from: confidence bounds, or posterior draws."""

    @abstractmethod
    def probabilities(self, assessment: Assessment, state: State, eligible: Bools | None) -> Floats:
        """Each arm's probability of being pulled next."""

    @abstractmethod
    def observed(self, assessment: Assessment) -> Floats:
        """How many pulls' worth of evidence each arm has."""

    def beliefs(self, assessment: Assessment) -> Beliefs | None:
        """Draws by which to rank the arms of a slate. Without them, a slate is random."""
        return None

    def advance(self, assessment: Assessment, state: State, eligible: Bools | None) -> State:
        """The next state; the very same object if nothing changed."""
        return state

    def rounds(self, assessment: Assessment, eligible: Bools | None, count: int) -> list[tuple[Bools, int]]:
        """For a batch of one run that must be dealt out evenly: sets of arms, and the pulls of each set."""
        return []

    def pulls_between_refits(self, pulls: float, arms: int) -> int:
        """How many pulls one assessment may serve; 0 if it must see every reward."""
        return 0

    def index(self, assessment: Assessment, state: State) -> dict[str, Floats]:
        """The policy's own numbers, for display."""
        return {}
