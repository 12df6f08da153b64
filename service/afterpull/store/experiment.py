"""An experiment as it is stored. These models are not the API's: they keep the fields that they do not know."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from afterpull_policies.arrays import Bools, Ints
from afterpull_policies.decide.policy import State
from afterpull_policies.decide.registry import POLICIES, PolicyName
from afterpull_policies.evidence.rules import STEP_SCALE_PER_ARM, Rules, Unreported
from afterpull_policies.evidence.signals import Signal

from .interface import FORMAT_VERSION

WHOLE_CATALOG = ""  # the one column of a catalogue's arms. No arm has this name


class Stored(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump() | dict(changes))

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


class StoredHoldout(Stored):
    arm: str | None = None
    share: float


class StoredSignal(Stored):
    max: float = 1.0
    value: float = 0.0
    at_most: float | None = None
    at_least: float | None = None
    label: str | None = None

    def named(self, name: str, since: float | None = None) -> Signal:
        return Signal(name, self.max, self.value, self.at_most, self.at_least, since)


class StoredDefinition(Stored):
    """A field that is added later needs a default, which is its value in all that was stored before."""

    arms: list[str]
    policy: PolicyName
    kappa: float
    short_max: float
    long_max: float
    cap_rewards: bool
    horizon: int
    window_seconds: float
    grace_seconds: float
    retention_seconds: float
    explore_floor: float
    holdout: StoredHoldout | None
    unreported: Unreported
    refund_seconds: float = 0.0
    sticky_seconds: float = 0.0
    attribution: Literal["last_pull", "last_click"] | None = None
    pinned: str | None = None
    shards: int = 1
    description: str | None = None
    short_label: str | None = None
    long_label: str | None = None
    signals: dict[str, StoredSignal] = {}  # their order gives their numbers
    catalog: bool = False
    log_candidates: float = 0.01

    @property
    def live_columns(self) -> list[str]:
        """Their names."""
        return [WHOLE_CATALOG] if self.catalog else self.arms

    def known_fields(self) -> dict[str, Any]:
        known: dict[str, Any] = dict.fromkeys(StoredDefinition.model_fields, True)
        known |= {"holdout": set(StoredHoldout.model_fields), "signals": {"__all__": set(StoredSignal.model_fields)}}
        return self.model_dump(include=known)


class StoredImport(Stored):
    id: str  # of the file
    digest: str  # of what was made of it
    source: str
    rows: int
    time_ms: int
    until_ms: int | None  # of its last row, if it has dates
    key: str | None
    has_examples: bool


class Sides(NamedTuple):
    """The columns of a holdout."""

    control: int
    treated: int


class Layout(NamedTuple):
    """How requests find their shard: by their unit where it is indexed, and otherwise by their request id."""

    shards: int
    by_unit: bool


class Experiment(Stored):
    """A definition, and the *column* in which each arm's sums are kept. An arm keeps its column for good."""

    format: int = FORMAT_VERSION  # the oldest that a worker must know in order to serve this experiment
    upgrading: bool = False  # older workers are locked out, but the evidence is still as they left it
    evidence_format: int = 1  # while it is upgrading
    name: str
    definition: StoredDefinition
    created_ms: int
    salt: str
    generation: str  # tells this experiment from an earlier one of the same name
    version: int = 1
    roster: int = 0  # counts the changes to `arms`
    columns: list[str | None]  # every arm there has ever been; None is a side of a holdout
    added_later: list[int] = []
    sides: Sides | None = None
    earlier_sides: list[tuple[Sides, str | None]] = []  # each with its control arm
    signals_added_ms: dict[str, int] = {}  # those that came after the first pull
    stopped: dict[str, str] = {}  # the arms that have broken a guardrail, in that order, each with its signal
    step_scale: int
    upgraded_ms: int = 0  # when format 1 last wrote to it
    refund_seconds_is_unset: bool = True  # by the user, so it follows the retention
    contextual: bool = False  # a select has carried features, or selects have made many different offers
    has_indexed_units: bool = False  # at any time
    indexed_since_ms: int | None = None  # without a break
    started: bool = False  # a shard may have pulls. While there is only one shard, its totals tell instead
    old_layouts: list[tuple[Layout, int]] = []  # each with the time at which it ended, oldest first
    imports: list[StoredImport] = []  # in the order of their logs

    @classmethod
    def new(cls, name: str, definition: Mapping[str, Any], now_ms: int, salt: str, generation: str) -> "Experiment":
        fields = {"name": name, "definition": definition, "created_ms": now_ms, "salt": salt, "generation": generation}
        empty = cls.model_validate(
            fields | {"columns": [], "step_scale": 0, "version": 0, "contextual": definition["catalog"]}
        )
        return empty.revised({"holdout": definition["holdout"]}, now_ms, started=False)

    def revised(self, changes: Mapping[str, Any], now_ms: int, started: bool) -> "Experiment":
        """With these fields of the definition changed. It has `started` once it has a pull."""
        definition = self.definition.changed(changes)
        columns = [*self.columns, *(arm for arm in definition.live_columns if arm not in self.column_of)]
        added = list(range(len(self.columns), len(columns))) if started else []
        revised: dict[str, Any] = {"definition": definition, "version": self.version + 1, "columns": columns}
        revised |= {"roster": self.roster + ("arms" in changes), "added_later": self.added_later + added}
        if "holdout" in changes:
            # Lift compares sides that ran side by side, so another holdout starts afresh.
            revised["sides"] = definition.holdout and Sides(control=len(columns), treated=len(columns) + 1)
            columns += [None, None] if definition.holdout else []
            if self.sides and (holdout := self.definition.holdout):
                revised["earlier_sides"] = [*self.earlier_sides, (self.sides, holdout.arm)]
        if "signals" in changes:
            old, new = self.definition.signals, definition.signals
            revised["signals_added_ms"] = self.signals_added_ms | {
                it: now_ms for it in new if started and it not in old
            }
            revised["stopped"] = {
                arm: it for arm, it in self.stopped.items() if not new[it].named(it).is_looser_than(old[it].named(it))
            }
        if not started:
            revised["step_scale"] = STEP_SCALE_PER_ARM * len(definition.live_columns)
        if not (definition.sticky_seconds or definition.attribution):
            revised["indexed_since_ms"] = None
        elif not self.indexes_units:
            revised |= {"has_indexed_units": True, "indexed_since_ms": now_ms if started else self.created_ms}
        result = self.changed(revised | {"started": started})
        if started and result.layout != self.layout:
            return result.changed({"old_layouts": [*self.old_layouts, (self.layout, now_ms)]})
        return result

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.definition.shards, self.indexes_units or self.definition.shards == 1)

    @cached_property
    def edition(self) -> tuple[str, int]:
        """Rises with every change, so a shard can tell whether its copy is behind."""
        return self.generation, self.version + self.contextual + self.started + (not self.refund_seconds_is_unset)

    @property
    def indexes_units(self) -> bool:
        return self.indexed_since_ms is not None

    @property
    def etag(self) -> str:
        return f'"{self.generation}-{self.version}"'

    @cached_property
    def rules(self) -> Rules:
        definition = self.definition
        return Rules(
            kappa=definition.kappa,
            unreported=definition.unreported,
            horizon=definition.horizon,
            window=definition.window_seconds,
            grace=definition.grace_seconds,
            refundable_for=self.longest_kept_ms / 1000,
            short_max=definition.short_max,
            long_max=definition.long_max,
            explore_floor=definition.explore_floor,
            step_scale=self.step_scale,
            signals=tuple(map(self._signal, definition.signals)),
        )

    @cached_property
    def retention_ms(self) -> int:
        return round(self.definition.retention_seconds * 1000)

    @cached_property
    def refund_ms(self) -> int:
        return round(self.definition.refund_seconds * 1000)

    @cached_property
    def longest_kept_ms(self) -> int:
        """For a pull whose reward came at the last moment."""
        open_for = self.definition.window_seconds + self.definition.grace_seconds
        return max(self.retention_ms, round(open_for * 1000) + self.refund_ms)

    @cached_property
    def page_span_ms(self) -> int:
        """A page takes pulls for at most this long, so its space comes back soon after theirs is due."""
        return round(self.rules.cohort_width * 1000)

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {arm: column for column, arm in enumerate(self.columns) if arm is not None}

    @cached_property
    def arm_columns(self) -> Ints:
        """The columns of all arms, removed ones too."""
        return np.array(list(self.column_of.values()))

    @cached_property
    def live_then_removed(self) -> Ints:
        """The columns that the model is fitted to: removed arms are still evidence."""
        return np.concatenate([self.live, np.setdiff1d(self.arm_columns, self.live)])

    @cached_property
    def position_of(self) -> dict[str, int]:
        return {arm: position for position, arm in enumerate(self.definition.arms)}

    @cached_property
    def live(self) -> Ints:
        """The column of each arm of the definition."""
        return np.array([self.column_of[arm] for arm in self.definition.live_columns])

    @cached_property
    def live_set(self) -> frozenset[int]:
        return frozenset(self.live.tolist())

    @cached_property
    def newcomers(self) -> Bools | None:
        later = np.isin(self.live, self.added_later)[None]
        return later if later.any() else None

    @cached_property
    def stages(self) -> list[Sides]:
        """The present holdout's sides, after those of each earlier one that had the same control arm."""
        if not (self.sides and (holdout := self.definition.holdout)):
            return []
        return [*(sides for sides, arm in self.earlier_sides if arm == holdout.arm), self.sides]

    @cached_property
    def is_stopped(self) -> Bools:
        """For each live arm."""
        return np.array([[arm in self.stopped for arm in self.definition.live_columns]])

    def _signal(self, name: str) -> Signal:
        added_ms = self.signals_added_ms.get(name)
        return self.definition.signals[name].named(name, added_ms and self.age(added_ms))

    def age(self, time_ms: int) -> float:
        """The policies count time in seconds since the experiment was created."""
        return (time_ms - self.created_ms) / 1000

    def time_ms(self, age: float) -> int:
        return self.created_ms + round(age * 1000)

    def cohort_of(self, time_ms: int) -> int:
        return self.rules.cohort(self.age(time_ms))

    def cohort_start_ms(self, cohort: int) -> int:
        start = self.time_ms(cohort * self.rules.cohort_width)
        return start + (self.cohort_of(start) < cohort)


class StoredState(Stored):
    """A policy's `State`, by column, so that it outlasts changes to the arms."""

    eliminated: list[int] = []
    phase: int = 1

    def holding(self, state: State, experiment: Experiment) -> "StoredState":
        return self.changed({"eliminated": experiment.live[~state.active[0]].tolist(), "phase": int(state.phase[0, 0])})

    def state(self, experiment: Experiment) -> State:
        return State(~np.isin(experiment.live, self.eliminated)[None], np.array([[self.phase]]))

    def restarted(self, experiment: Experiment) -> "StoredState":
        """An arm that a guardrail has stopped must not eliminate the others."""
        is_out = experiment.is_stopped[0] & POLICIES[experiment.definition.policy].sweeps & ~experiment.is_stopped.all()
        return self.changed(StoredState(eliminated=experiment.live[is_out].tolist()).model_dump())

    def carried(self, before: Experiment, after: Experiment) -> "StoredState":
        """The state once the arms have changed. Any arm that comes or returns starts the phases again."""
        staying = set(before.live.tolist()) & set(after.live.tolist())
        eliminated = staying.intersection(self.eliminated)
        if eliminated == staying or before.stopped != after.stopped:
            return self.restarted(after)
        phase = self.phase if len(staying) == len(after.live) else 1
        return self.changed({"eliminated": sorted(eliminated), "phase": phase})
