"""A log that some other policy wrote, as arrays in order of time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..evidence.candidates import Candidates
from ..evidence.contexts import Context
from ..evidence.entries import NO_SLOT
from ..evidence.rules import Unreported
from ..evidence.signals import Signal


class LoggedSignal(NamedTuple):
    """Its value is relative to the long reward's maximum."""

    terms: Signal
    amount: Floats
    delay: Floats


class LoggedOffer(NamedTuple):
    candidates: Candidates
    probabilities: Floats | None  # the log's, if it has them


class LoggedCandidates(NamedTuple):
    is_catalog: bool
    offer: Callable[[int], LoggedOffer | None]  # of a row. They are read one by one, since all could fill the memory
    features: Sequence[bytes]  # of each row's own arm


@dataclass(frozen=True)
class Log:
    """Rewards are scaled to [0, 1]. One that is not known is NaN, which under `zero` none is."""

    arm_names: Sequence[str]
    arm: Ints
    propensity: Floats
    time: Floats  # from 0, in rows or in seconds; delays and the window are in the same unit
    short: Floats
    long: Floats
    delay: Floats
    window: float
    kappa: float = 0.0
    unreported: Unreported = "ignore"
    subset: Ints | None = None  # each row's entry in `subsets`
    subsets: Sequence[Sequence[int] | None] = ()
    contexts: Sequence[Context] | None = None
    slot: Ints | None = None  # `NO_SLOT` for a single select
    short_delay: Floats | None = None
    signals: Sequence[LoggedSignal] = ()
    candidates: LoggedCandidates | None = None

    @property
    def is_catalog(self) -> bool:
        return bool(self.candidates and self.candidates.is_catalog)

    def in_one_column(self) -> "Log":
        """As if all rows had the same arm."""
        return replace(self, arm_names=[""], arm=np.zeros_like(self.arm))

    @property
    def weighed(self) -> list[tuple[float, Floats]]:
        """What the objective has beside the long reward: each part's weight and amounts."""
        parts = (self.kappa, self.short), *((it.terms.value * it.terms.max, it.amount) for it in self.signals)
        return [(weight, amount) for weight, amount in parts if weight]

    @cached_property
    def slots(self) -> Ints:
        return np.full(len(self), NO_SLOT, np.int8) if self.slot is None else self.slot

    @cached_property
    def slot_count(self) -> int:
        """With one for single selects."""
        return int(self.slots.max()) + 1

    def __len__(self) -> int:
        return len(self.arm)

    def eligible(self, subset: int) -> Bools | None:
        if (arms := self.subsets[subset]) is None:
            return None
        mask = np.zeros((1, len(self.arm_names)), dtype=bool)
        mask[0, arms] = True
        return mask

    def share_still_to_come(self, end: float) -> float:
        """The share of long rewards that had not had time to arrive when the log was cut at `end`."""
        arrived = self.long > 0
        # The delays of young pulls are cut short, so those of the older half stand for all.
        older = arrived & (self.time <= self.time[len(self) // 2])
        delays = np.sort(self.delay[older if older.any() else arrived])
        if not len(delays):
            return 0.0
        ages = end - self.time[:: len(self) // 10_000 + 1]
        return float(1 - delays.searchsorted(ages, side="right").mean() / len(delays))
