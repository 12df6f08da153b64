"""What the simulator needs of a world."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..evidence.rules import Rules, Unreported
from ..evidence.signals import Signal


class Rewards(NamedTuple):
    """Rewards in [0, 1] and the long one's delay in rounds, each shaped like the pulls.

    A reward that never comes is NaN; for the long one, an infinite delay says the same.
    """

    short: Floats
    long: Floats
    delay: Floats
    short_delay: Floats | None = None  # None if short rewards are instant
    refund_delay: Floats | None = None  # from the long reward until all of it is taken back; infinite if it never is
    signals: Mapping[str, tuple[Floats, Floats]] = {}  # by name: each further signal's amounts and delays

    def as_posted(self, rules: Rules) -> "Rewards":
        """What a backend would send: nothing past the window, and under `zero` no zeros."""

        def posted(amount: Floats, delay: Floats | None) -> Floats:
            arrives = (True if delay is None else delay <= rules.window) & (
                amount > 0 if rules.silence_is_zero else True
            )
            return np.where(arrives, amount, np.nan)

        signals = {name: (posted(*it), it[1]) for name, it in self.signals.items() if name in rules.numbers}
        short, long = posted(self.short, self.short_delay), posted(self.long, self.delay)
        return self._replace(short=short, long=long, signals=signals)


class Environment(Protocol):
    """Any object with these members can be simulated. It may also have `further_signals`, a list of `Signal`s."""

    @property
    def arm_names(self) -> Sequence[str]: ...

    @property
    def values(self) -> Floats:
        """Each arm's expected long + κ · short, from which regret is counted."""

    @property
    def rounds(self) -> int: ...

    @property
    def kappa(self) -> float: ...

    @property
    def window(self) -> float | None: ...

    @property
    def unreported(self) -> Unreported: ...

    def pull(self, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        """The rewards of `arms`, whose rows are consecutive rounds and whose columns are independent runs."""


class Visits(NamedTuple):
    """Who comes in some consecutive rounds. All runs get the same visitors."""

    values: Floats  # (rounds, arms): each arm's expected long + κ · short, for that visitor at that time
    eligible: Bools | None = None  # (rounds, arms)
    contexts: Sequence[Mapping[str, Any]] | None = None  # what the policy is told of each visitor
    state: Any = None  # whatever `pull_for` needs to know of these visitors

    def regret(self, arms: Ints, slots: Floats) -> Floats:
        """(rounds, runs), from the arm in each slot of each round and each slot's factor."""
        offered = self.values if self.eligible is None else np.where(self.eligible, self.values, -np.inf)
        best = offered.max(axis=1, keepdims=True) if len(slots) == 1 else np.sort(offered, axis=1)[:, -len(slots) :]
        rounds = np.arange(len(offered))[:, None, None]
        earned = slots @ self.values[rounds, arms.reshape(len(offered), len(slots), -1)]
        return np.asarray((best @ np.sort(slots))[:, None] - earned)


@runtime_checkable
class Changing(Protocol):
    """An `Environment` that also has these two methods may differ from round to round. They replace `pull`."""

    def visits(self, first_round: int, count: int, rng: np.random.Generator) -> Visits: ...

    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards: ...


class _Steady:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._values = np.asarray(environment.values, dtype=float)[None]

    def visits(self, first_round: int, count: int, rng: np.random.Generator) -> Visits:
        return Visits(self._values.repeat(count, axis=0))

    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        return self._environment.pull(first_round, arms, rng)


def further_signals(environment: Environment) -> tuple[Signal, ...]:
    return tuple(getattr(environment, "further_signals", ()))


def changing(environment: Environment) -> Changing:
    return environment if isinstance(environment, Changing) else _Steady(environment)
