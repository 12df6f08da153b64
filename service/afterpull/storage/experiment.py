"""An experiment as it is stored: its definition, and the slot that each arm's totals live in."""

import secrets
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from afterpull_policies.algorithms.policy import State
from afterpull_policies.arrays import Bools, Ints
from afterpull_policies.evidence.rules import Rules

from ..schema import limits
from ..schema.definition import CHANGEABLE, Definition
from ..schema.problems import Problem


class Experiment(BaseModel):
    name: str
    definition: Definition
    created_ms: int
    salt: str
    life: str  # tells this experiment from an earlier one of the same name
    version: int = 1
    roster: int = 0  # counts the changes to `arms`
    slots: list[str | None]  # every arm there has ever been; None is a holdout's group
    added_later: list[int] = []
    groups: tuple[int, int] | None = None  # the slots of the control group and the treated one

    @classmethod
    def new(cls, name: str, definition: Definition, now_ms: int) -> "Experiment":
        slots: list[str | None] = [*definition.arms]
        groups = _new_groups(slots) if definition.holdout else None
        salt, life = secrets.token_hex(16), secrets.token_hex(4)
        return cls(
            name=name, definition=definition, created_ms=now_ms, salt=salt, life=life, slots=slots, groups=groups
        )

    def revised(self, definition: Definition, started: bool) -> "Experiment":
        changed = definition.differences(self.definition)
        if fixed := [field for field in changed if field not in CHANGEABLE]:
            stored = ", ".join(f"{field} (now {getattr(self.definition, field)!r})" for field in fixed)
            raise Problem(
                "conflict",
                f"Cannot change {stored}: the evidence depends on it. Only {', '.join(CHANGEABLE)} may change. "
                "Send the whole definition, or use a new name.",
            )
        slots = [*self.slots, *(arm for arm in definition.arms if arm not in self.slot_of)]
        added = list(range(len(self.slots), len(slots))) if started else []
        groups = self.groups
        if "holdout" in changed:
            # Lift compares groups that ran side by side, so another holdout starts afresh.
            groups = _new_groups(slots) if definition.holdout else None
        if len(slots) > limits.ARMS_EVER:
            raise Problem(
                "invalid", f"arms: an experiment can have {limits.ARMS_EVER} arms over its life. Start a new one."
            )
        return Experiment(
            **self.model_dump(include={"name", "created_ms", "salt", "life"}),
            definition=definition,
            version=self.version + 1,
            roster=self.roster + ("arms" in changed),
            slots=slots,
            added_later=self.added_later + added,
            groups=groups,
        )

    @property
    def etag(self) -> str:
        return f'"{self.life}-{self.version}"'

    @cached_property
    def rules(self) -> Rules:
        return self.definition.rules()

    @cached_property
    def retention_ms(self) -> int:
        assert self.definition.retention_seconds
        return round(self.definition.retention_seconds * 1000)

    @cached_property
    def page_span_ms(self) -> int:
        """A page takes pulls for this long, so its space comes back soon after theirs is due."""
        return round(self.rules.cohort_width * 1000)

    @cached_property
    def slot_of(self) -> dict[str, int]:
        return {arm: slot for slot, arm in enumerate(self.slots) if arm is not None}

    @cached_property
    def position_of(self) -> dict[str, int]:
        return {arm: position for position, arm in enumerate(self.definition.arms)}

    @cached_property
    def live(self) -> Ints:
        """The slot of each arm of the definition."""
        return np.array([self.slot_of[arm] for arm in self.definition.arms])

    @cached_property
    def newcomers(self) -> Bools | None:
        later = np.isin(self.live, self.added_later)[None]
        return later if later.any() else None

    def age(self, time_ms: int) -> float:
        """The policies count time in seconds since the experiment was created."""
        return (time_ms - self.created_ms) / 1000


def _new_groups(slots: list[str | None]) -> tuple[int, int]:
    slots += [None, None]
    return len(slots) - 2, len(slots) - 1


class StoredState(BaseModel):
    """A policy's `State`, by slot, so that it outlasts changes to the arms."""

    eliminated: list[int] = []
    phase: int = 1

    @classmethod
    def of(cls, state: State, experiment: Experiment) -> "StoredState":
        return cls(eliminated=experiment.live[~state.active[0]].tolist(), phase=int(state.phase[0, 0]))

    def state(self, experiment: Experiment) -> State:
        return State(~np.isin(experiment.live, self.eliminated)[None], np.array([[self.phase]]))

    def carried(self, before: Experiment, after: Experiment) -> "StoredState":
        """The state once the arms have changed. Any arm that comes or returns starts the phases again."""
        staying = set(before.live.tolist()) & set(after.live.tolist())
        eliminated = staying.intersection(self.eliminated)
        if eliminated == staying:
            return StoredState()
        return StoredState(eliminated=sorted(eliminated), phase=self.phase if len(staying) == len(after.live) else 1)
