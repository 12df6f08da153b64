"""Replaying a log, and judging whether it can answer the question."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.rules import Unreported, silence_is_zero
from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.estimators import Estimate
from afterpull_policies.offline.off_policy import Evaluator
from afterpull_policies.offline.replay import PolicyValue, replay_policy

from .features import feature_roles
from .reading import Reading, Terms, read_log
from .simulating import Progress, in_fractions, known_policies, require_slates

_FEW_ROWS = 100
_LEAST_EFFECTIVE_SHARE = 0.002
_WEIGHT_RANGE = (0.8, 1.25)
_NOTABLY_YOUNG = 0.02
_ARMS_NAMED = 5
_NO_CONTEXT = ":no-context"


@dataclass(frozen=True)
class ArmValue:
    """The means are plain ones, in the log's units. The value is that of always pulling this arm."""

    rows: int
    short_mean: float | None
    long_mean: float | None
    value: float
    interval: tuple[float, float]
    effective_rows: float


@dataclass(frozen=True)
class Replay:
    """Values are means of long / long_max + κ · short / short_max, with 95% intervals."""

    rows: int
    logged: Estimate
    arms: dict[str, ArmValue]
    policies: dict[str, PolicyValue]
    warnings: list[str]


def replay(
    log: Any,
    policies: Iterable[str],
    *,
    arm: str | None = None,
    short: str | None = None,
    long: str | None = None,
    propensity: str | None = None,
    eligible: str | None = None,
    delay: str | None = None,
    time: str | None = None,
    long_time: str | None = None,
    slot: str | None = None,
    context: Sequence[str] | None = None,
    fixed_delay: int | None = None,
    window: float | None = None,
    kappa: float | None = None,
    unreported: Unreported | None = None,
    short_max: float | None = None,
    long_max: float | None = None,
    cap_rewards: bool = False,
    time_format: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Replay:
    """What each policy would have earned on a log.

    `log` is a file, a polars or pandas data frame, or a mapping of column names to arrays. `arm` to
    `context` name its columns; an export needs none. The rest are the flags of `afterpull replay`.
    With contexts, the result also has `thompson:no-context`, which is `thompson` without them.
    """
    names = known_policies(policies)
    named = {"arm": arm, "short": short, "long": long, "propensity": propensity, "eligible": eligible}
    named |= {"delay": delay, "time": time, "long_time": long_time, "slot": slot}
    named |= feature_roles([context] if isinstance(context, str) else context or ())
    terms = Terms(kappa, unreported, short_max, long_max, window, fixed_delay, cap_rewards, time_format)
    reading = read_log(log, {role: column for role, column in named.items() if column is not None}, terms)

    rows, evaluator = len(reading.log), Evaluator(reading.log)
    if reading.log.slot is not None:
        require_slates(names)
    plays = {name: (reading.log, name) for name in names}
    if reading.log.contexts:
        blind = replace(reading.log, contexts=None)
        plays |= {name + _NO_CONTEXT: (blind, name) for name in names if OFFLINE_POLICIES[name].reads_context}
    advance = in_fractions(progress, rows * len(plays))
    with threadpool_limits(1):
        values = {name: replay_policy(*play, evaluator, seed, advance) for name, play in plays.items()}
    arms = dict(zip(reading.log.arm_names, _arm_values(reading, evaluator), strict=True))
    warnings = [*reading.notes, *_doubts_of_log(reading, arms), *_doubts_of_policies(values, rows)]
    return Replay(rows, evaluator.self_normalised(np.ones(rows)), arms, values, warnings)


def _arm_values(reading: Reading, evaluator: Evaluator) -> Iterator[ArmValue]:
    log = reading.log
    ends = np.bincount(log.arm, minlength=len(log.arm_names)).cumsum()
    for rows in np.split(log.arm.astype(np.int16).argsort(kind="stable"), ends[:-1]):
        weights = 1 / log.propensity[rows]
        means = _mean(log.short[rows], reading.short_max), _mean(log.long[rows], reading.long_max)
        value, support = evaluator.self_normalised(weights, rows), evaluator.support(weights, rows)
        yield ArmValue(len(rows), *means, *value, support.effective_rows)


def _mean(rewards: Floats, maximum: float | None) -> float | None:
    known = rewards[~np.isnan(rewards)]
    return float(known.mean()) * maximum if maximum and len(known) else None


def _doubts_of_log(reading: Reading, arms: dict[str, ArmValue]) -> Iterator[str]:
    log = reading.log
    if (missing := log.share_still_to_come(reading.end)) > _NOTABLY_YOUNG:
        effect = "so values are too low" if silence_is_zero(log.unreported) else "so quick rewards weigh too much"
        yield f"The last pulls are too young: about {missing:.0%} of the long rewards had not yet come, {effect}."
    elif reading.end < log.window and silence_is_zero(log.unreported):
        yield "The pulls are too young: none has reached the end of its window, so values may be too low."
    unknown = np.isnan(log.long)
    if unknown.mean() > 0.2 and (log.long[~unknown] > 0).all():
        yield "Every long reward that is not blank is above 0. If a blank means 0, pass --unreported zero."
    if thin := [name for name, value in arms.items() if value.effective_rows < _FEW_ROWS]:
        more = f" and {len(thin) - _ARMS_NAMED} more" if len(thin) > _ARMS_NAMED else ""
        listed = ", ".join(map(repr, thin[:_ARMS_NAMED])) + more
        yield f"The log explored too little to judge {listed}: the effective sample size is under {_FEW_ROWS}."
    if len({name.casefold() for name in arms}) < len(arms):
        yield "Some arms' names differ only in case. They are taken as different arms."


def _doubts_of_policies(values: dict[str, PolicyValue], rows: int) -> Iterator[str]:
    for name, value in values.items():
        thin = value.effective_rows < max(_FEW_ROWS, _LEAST_EFFECTIVE_SHARE * rows)
        if thin or not _WEIGHT_RANGE[0] <= value.mean_weight <= _WEIGHT_RANGE[1]:
            yield (
                f"The log explored too little to answer for {name}: the effective sample size is "
                f"{value.effective_rows:.0f} and the mean importance weight {value.mean_weight:.2f}, where it "
                "should be 1. Do not trust its interval."
            )
