"""The bodies of the stats and history routes. docs/api.md explains each field."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class Interval(TypedDict):
    estimate: float | None
    lower: float | None
    upper: float | None


class Current(Interval):
    short: Interval
    long: Interval


class ArmSignalStats(Interval):
    count: int


class ArmStats(Interval):
    pulls: int
    pending: int
    short_count: int
    short_mean: float | None
    long_count: int
    long_mean: float | None
    long_late: int | None
    long_capped: int | None
    long_mean_uncapped: float | None
    projected_long_uncapped: float | None
    active: bool
    removed: bool
    short: Interval
    projected_long: Interval
    current: Current
    probability_best: float | None
    index: dict[str, float | None]
    signals: dict[str, ArmSignalStats]
    stopped_by: str | None


class NamedArmStats(ArmStats):
    arm: str


class ArmPage(TypedDict):
    arms: list[NamedArmStats]
    total: int
    next: str | None


class DelayStats(TypedDict):
    rewards: int
    quantiles: dict[str, float] | None
    seconds: list[float]
    share: list[float]


class SignalStats(TypedDict):
    count: int
    delay: DelayStats
    long_per_unit: float | None
    long_share: float | None


class Gain(TypedDict):
    pulls: int
    per_pull: Interval
    total: Interval


class PeriodGain(Gain):
    start: str
    end: str
    running_total: Interval


class GainStats(Gain):
    periods: list[PeriodGain]


class SideStats(Interval):
    pulls: int


class HoldoutStats(TypedDict):
    arm: str | None
    share: float
    control: SideStats
    treated: SideStats
    lift: Interval
    gain: dict[str, GainStats]


class FeatureStats(TypedDict):
    name: str
    importance: float
    matters: bool


class SegmentStats(TypedDict):
    when: dict[str, Any]
    share: float
    best_arm: str
    arm_share: float


class ContextStats(TypedDict):
    as_of: str
    features: list[FeatureStats]
    segments: list[SegmentStats]
    best_single_arm: str
    gain: Interval


class EffectStats(TypedDict):
    value: Any
    visitor_value: NotRequired[Any]
    factor: float


class ArmFeatureStats(TypedDict):
    name: str | None
    visitor_feature: str | None
    importance: float
    matters: bool
    effects: list[EffectStats]


class CandidateStats(TypedDict):
    as_of: str
    features: list[ArmFeatureStats]


class CatalogStats(TypedDict):
    arms: int
    stopped: int


class SlotStats(Interval):
    slot: int
    pulls: int


class Verdict(TypedDict):
    winner: str | None
    reason: str


class Caution(TypedDict):
    code: str
    message: str
    arm: NotRequired[str]
    feature: NotRequired[str]
    signal: NotRequired[str]
    since: NotRequired[str]


class Stats(TypedDict):
    name: str
    policy: str
    as_of: str
    pulls: int
    pending: int
    arms: dict[str, ArmStats]
    delay: DelayStats
    long_per_short: float | None
    signals: dict[str, SignalStats]
    holdout: HoldoutStats | None
    unattributed: int
    imported: int
    context: ContextStats | None
    candidates: CandidateStats | None
    catalog: CatalogStats | None
    slots: list[SlotStats]
    verdict: Verdict
    warnings: list[Caution]


class History(TypedDict):
    """`pulls[arm][i]` counts the pulls between `times[i]` and `times[i + 1]`; `short` and `long` are their means."""

    times: list[str]
    pulls: dict[str, list[int]]
    short: dict[str, list[float | None]]
    long: dict[str, list[float | None]]
