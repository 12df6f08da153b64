"""Replaying a log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.rules import Unreported
from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.candidate_replay import replay_among_candidates
from afterpull_policies.offline.estimators import Estimate, curve_ends
from afterpull_policies.offline.log import Log
from afterpull_policies.offline.off_policy import Evaluator
from afterpull_policies.offline.replay import PolicyValue, replay_policy

from .assumptions import assumptions_of, measure_of, scale_of
from .doubts import FEW_ROWS, doubt_of_policy, doubt_of_propensities, doubt_of_rewards, doubts_of_log
from .findings import NO_CONTEXT
from .options import LogOptions
from .reading import Reading, read_log
from .roles import columns_by_role
from .simulating import Progress, in_fractions, known_policies, require_slates
from .slots import SlotValue, slot_values

_OF_CATALOGS = ("thompson", "uniform")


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
    """Values are means of long / long_max + κ · short / short_max, with 95% intervals.

    Times `scale`, they are `measure` per row, in the log's own units.
    """

    rows: int
    logged: Estimate
    arms: dict[str, ArmValue]
    policies: dict[str, PolicyValue]
    warnings: list[str]
    assumptions: list[str] = field(default_factory=list)
    measure: str = "reward"
    scale: float = 1.0
    columns: dict[str, str] = field(default_factory=dict)  # by role, such as "long"
    doubtful_arms: list[str] = field(default_factory=list)  # those for which the log cannot answer
    doubtful_policies: list[str] = field(default_factory=list)
    logged_curve: list[float] = field(default_factory=list)  # at the points of a policy's `rows`
    rewards: dict[str, int] = field(default_factory=dict)  # how many are above 0 and count, by column or signal
    earning_rows: int | None = None  # those with a reward that is part of the measure
    slots: dict[str, SlotValue] = field(default_factory=dict)  # by the log's own numbers


def replay(
    log: Any,
    policies: Iterable[str] | None = None,
    *,
    arm: str | None = None,
    short: str | None = None,
    long: str | None = None,
    propensity: str | None = None,
    eligible: str | None = None,
    candidates: str | None = None,
    features: str | None = None,
    delay: str | None = None,
    time: str | None = None,
    long_time: str | None = None,
    slot: str | None = None,
    context: Sequence[str] | None = None,
    category: Sequence[str] | None = None,
    signal: Mapping[str, str] | None = None,
    signal_time: Mapping[str, str] | None = None,
    signal_delay: Mapping[str, str] | None = None,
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

    `log` is a file, a polars or pandas data frame, a mapping of column names to arrays, or a list of rows.
    `arm` to `signal_delay` name its columns, the last three by signal; an export needs none.
    The rest are the flags of `afterpull replay`.
    With contexts, the result also has `thompson:no-context`, which is `thompson` without them.
    """
    chosen = None if policies is None else known_policies(policies)
    single = {"arm": arm, "short": short, "long": long, "propensity": propensity, "eligible": eligible, "slot": slot}
    single |= {"delay": delay, "time": time, "long_time": long_time, "candidates": candidates, "features": features}
    columns = columns_by_role(context, category, signal, signal_time, signal_delay, **single)
    options = LogOptions(kappa, unreported, short_max, long_max, window, fixed_delay, cap_rewards, time_format)
    reading = read_log(log, columns, options)

    is_catalog, rows = reading.log.is_catalog, len(reading.log)
    names = known_policies(chosen, _OF_CATALOGS if is_catalog else None)
    evaluator = Evaluator(reading.log.in_one_column() if is_catalog else reading.log)
    if reading.log.slot is not None:
        require_slates(names)
    plays = {name: (reading.log, name) for name in names}
    if reading.log.contexts:
        blind = replace(reading.log, contexts=None)
        plays |= {name + NO_CONTEXT: (blind, name) for name in names if OFFLINE_POLICIES[name].reads_context}
    advance = in_fractions(progress, rows * len(plays))

    def play(log: Log, policy: str) -> PolicyValue:
        if is_catalog or (log.candidates and OFFLINE_POLICIES[policy].reads_context):
            return replay_among_candidates(log, policy, seed, advance)
        return replay_policy(log, policy, evaluator, seed, advance)

    with threadpool_limits(1):
        values = {name: play(*it) for name, it in plays.items()}
    return _judged(reading, evaluator, values)


def _judged(reading: Reading, evaluator: Evaluator, values: dict[str, PolicyValue]) -> Replay:
    log, rows = reading.log, len(reading.log)
    arms = {} if log.is_catalog else dict(zip(log.arm_names, _arm_values(reading, evaluator), strict=True))
    thin_arms = [name for name, value in arms.items() if value.effective_rows < FEW_ROWS]
    earning_rows = int(np.any([log.long > 0, *(amount > 0 for _, amount in log.weighed)], axis=0).sum())
    # A doubt of the whole log holds for every policy, and their own figures would only distract from it.
    of_all = list(filter(None, [doubt_of_propensities(reading), doubt_of_rewards(reading, earning_rows)]))
    of_each = {name: doubt for name, it in values.items() if not of_all and (doubt := doubt_of_policy(name, it, rows))}
    return Replay(
        rows,
        evaluator.self_normalised(np.ones(rows)),
        arms,
        values,
        [*of_all, *of_each.values(), *reading.notes, *doubts_of_log(reading, thin_arms, values)],
        assumptions=list(assumptions_of(reading)),
        measure=measure_of(reading),
        scale=scale_of(reading),
        columns=dict(reading.columns),
        doubtful_arms=list(arms) if of_all else thin_arms,
        doubtful_policies=list(values if of_all else of_each),
        logged_curve=evaluator.logged_curve(curve_ends(rows)).tolist(),
        rewards=_reward_counts(reading),
        earning_rows=earning_rows,
        slots=slot_values(log, reading.slot_names, evaluator.rewards),
    )


def _reward_counts(reading: Reading) -> dict[str, int]:
    log, columns = reading.log, reading.columns
    amounts = {columns[role]: it for role, it in (("short", log.short), ("long", log.long)) if role in columns}
    amounts |= {it.terms.name: it.amount for it in log.signals}
    return {name: int((amount > 0).sum()) for name, amount in amounts.items()}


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
