"""Why a log may be unable to answer."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.replay import PolicyValue

from .arms import look_alikes
from .assumptions import unit_of
from .propensities import sample_ratio_mismatch, shares_drift
from .reading import Reading

FEW_ROWS = 100
_FEW_REWARDS = 10
_LEAST_EFFECTIVE_SHARE = 0.002
_LEAST_WEIGHT, _MOST_WEIGHT = 0.8, 1.25
_NOTABLY_YOUNG = 0.02
_NOTABLY_LATE = 0.5
_NOTABLY_CAPPED, _NOTABLY_BLANK = 0.1, 0.2
_NAMED = 5
_WAIT_FOR_THE_WINDOW = ("wait", "ucb", "se", "pse")  # where a blank reward is 0


def doubt_of_rewards(reading: Reading, earning_rows: int) -> str | None:
    if not earning_rows:
        remedy = "the window and its unit" if reading.outside_window else "that the right columns are named"
        return f"No row has a reward that counts. Check {remedy}."
    if earning_rows < _FEW_REWARDS:
        return f"Only {earning_rows} of the rows earned anything, which is too few to tell policies apart."
    unknown = np.isnan(reading.log.long)
    if unknown.mean() > _NOTABLY_BLANK and (reading.log.long[~unknown] > 0).all():
        return "Every long reward that is not blank is above 0. If a blank means 0, pass --unreported zero."
    return None


def doubt_of_propensities(reading: Reading) -> str | None:
    if "propensity" not in reading.columns:
        message = (
            "The arms' shares change in the course of the log, so the guessed propensities are wrong, and any value "
            "may be. Name the true ones with --propensity. If the rows are only sorted by arm, add --time."
        )
        return message if shares_drift(reading.log) else None
    if not (found := sample_ratio_mismatch(reading.log)):
        return None
    where = "" if found.slot == NO_SLOT else f" in slot {reading.slot_names[found.slot - NO_SLOT - 1]}"
    return (
        f"The rows cannot have come from their propensities: {found.arm!r} has {found.rows:,} rows{where}, where they "
        f"promise about {found.promised:,.0f}. Either the propensities are wrong, or rows were lost, filtered or "
        "repeated, so any value may be wrong."
    )


def doubt_of_policy(name: str, value: PolicyValue, rows: int) -> str | None:
    """Only the first cause is given: with few effective rows, the mean weight is mostly noise."""
    needed = max(FEW_ROWS, round(_LEAST_EFFECTIVE_SHARE * (value.scored or rows)))
    if round(value.effective_rows) < needed:
        return (
            f"The log has too little data on the choices of {name}: they rest on {value.effective_rows:,.0f} "
            f"effective rows, and {needed:,} are needed."
        )
    if value.mean_weight < _LEAST_WEIGHT:
        return (
            f"The log explored too little to answer for {name}: about {1 - value.mean_weight:.0%} of its choices are "
            "of arms that the log never or hardly showed there."
        )
    if value.mean_weight > _MOST_WEIGHT:
        return (
            f"The log shows the choices of {name} {value.mean_weight:.2f} times as often as its propensities promise. "
            "Either the propensities are too small, or rows are missing."
        )
    return None


def doubts_of_log(reading: Reading, thin_arms: Sequence[str], policies: Collection[str]) -> Iterator[str]:
    """Those that qualify an answer, but do not rule one out."""
    log = reading.log
    if reading.outside_window > _NOTABLY_LATE * (reading.outside_window + np.count_nonzero(log.long > 0)):
        yield f"Most long rewards ({reading.outside_window:,}) came after the window. Check --window and its unit."
    yield from _of_delays(reading, policies)
    if (missing := log.share_still_to_come(reading.end)) > _NOTABLY_YOUNG:
        effect = "so values are too low" if silence_is_zero(log.unreported) else "so quick rewards weigh too much"
        yield f"The last pulls are too young: about {missing:.0%} of the long rewards had not yet come, {effect}."
    elif reading.end < log.window and silence_is_zero(log.unreported):
        yield "The pulls are too young: none has reached the end of its window, so values may be too low."
    whole = reading.cut_off + np.nansum(log.long) * (reading.long_max or 0)
    if reading.cut_off > _NOTABLY_CAPPED * whole:
        yield (
            f"The cap cuts off {reading.cut_off / whole:.0%} of all {reading.columns['long']}, so without it other "
            "arms and policies may be the best. Raise --long-max."
        )
    if thin_arms:
        yield f"The log has too little data to judge {_listed(thin_arms)} alone: under {FEW_ROWS} effective rows."
    for alike in look_alikes(log.arm_names)[:_NAMED]:
        yield f"The names {' and '.join(map(ascii, alike[:_NAMED]))} look alike, but are taken as different arms."


def _of_delays(reading: Reading, policies: Collection[str]) -> Iterator[str]:
    """A reward that comes after the last row is earned, but no policy can learn from it."""
    log, unit, end = reading.log, unit_of(reading), reading.log.time[-1]
    length = f"the log's {len(log) if unit == 'rows' else end:,.10g} {unit}"
    delayed = [(reading.columns.get("long"), log.long, log.delay)]
    delayed += [] if log.short_delay is None else [(reading.columns.get("short"), log.short, log.short_delay)]
    for name, amount, delay in (*delayed, *((it.terms.name, it.amount, it.delay) for it in log.signals)):
        came = amount > 0
        late = np.count_nonzero(came & (delay > 0) & (log.time + delay >= end))
        if late > _NOTABLY_LATE * (count := np.count_nonzero(came)):
            seen = "none" if late == count else f"only {count - late:,}"
            typical = float(np.median(delay[came]))
            yield (
                f"The typical delay of {name!r}, {typical:,.10g} {unit}, is "
                f"{'longer than' if typical > end else 'long for'} {length}. A policy saw {seen} of those {count:,} "
                "rewards before the last row, so this says little of how it learns from them."
            )
    waiting = [name for name in policies if name in _WAIT_FOR_THE_WINDOW]
    if waiting and silence_is_zero(log.unreported) and reading.options.window and log.window >= end:
        yield (
            f"The window, {log.window:,.10g} {unit}, outlasts {length}. So {' and '.join(waiting)} learned nothing: "
            "such a policy waits until a pull's window has closed."
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_NAMED])) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
