"""Why a log may be unable to answer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import chdtrc

from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.replay import PolicyValue

from .arms import look_alikes
from .reading import Reading

FEW_ROWS = 100
_LEAST_EFFECTIVE_SHARE = 0.002
_WEIGHT_RANGE = (0.8, 1.25)
_NOTABLY_YOUNG = 0.02
_NOTABLY_LATE = 0.5
_NAMED = 5
_PARTS_OF_LOG, _BEYOND_CHANCE = 10, 1e-6


def is_thin(value: PolicyValue, rows: int) -> bool:
    too_few = value.effective_rows < max(FEW_ROWS, _LEAST_EFFECTIVE_SHARE * (value.scored or rows))
    return too_few or not _WEIGHT_RANGE[0] <= value.mean_weight <= _WEIGHT_RANGE[1]


def guessed_wrongly(reading: Reading) -> bool:
    """Whether the propensities are guessed from the arms' shares, though those change in the course of the log."""
    log = reading.log
    if "propensity" in reading.columns or len(log) < FEW_ROWS or len(log.arm_names) < 2:
        return False
    counts = np.array(
        [np.bincount(part, minlength=len(log.arm_names)) for part in np.array_split(log.arm, _PARTS_OF_LOG)]
    )
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(log)
    freedom = (_PARTS_OF_LOG - 1) * (len(log.arm_names) - 1)
    return bool(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum()) < _BEYOND_CHANCE)


def doubts_of_log(reading: Reading, thin_arms: Sequence[str]) -> Iterator[str]:
    log = reading.log
    if guessed_wrongly(reading):
        yield (
            "The arms' shares change in the course of the log, so the guessed propensities are wrong, and any value "
            "may be. Name the true ones with --propensity. If the rows are only sorted by arm, add --time."
        )
    if reading.outside_window > _NOTABLY_LATE * (reading.outside_window + np.count_nonzero(log.long > 0)):
        yield f"Most long rewards ({reading.outside_window:,}) came after the window. Check --window and its unit."
    if (missing := log.share_still_to_come(reading.end)) > _NOTABLY_YOUNG:
        effect = "so values are too low" if silence_is_zero(log.unreported) else "so quick rewards weigh too much"
        yield f"The last pulls are too young: about {missing:.0%} of the long rewards had not yet come, {effect}."
    elif reading.end < log.window and silence_is_zero(log.unreported):
        yield "The pulls are too young: none has reached the end of its window, so values may be too low."
    unknown = np.isnan(log.long)
    if unknown.mean() > 0.2 and (log.long[~unknown] > 0).all():
        yield "Every long reward that is not blank is above 0. If a blank means 0, pass --unreported zero."
    if thin_arms:
        yield f"The log explored too little to judge {_listed(thin_arms)}: each has under {FEW_ROWS} effective rows."
    for alike in look_alikes(log.arm_names)[:_NAMED]:
        yield f"The names {' and '.join(map(ascii, alike[:_NAMED]))} look alike, but are taken as different arms."


def doubts_of_policies(values: Mapping[str, PolicyValue], rows: int) -> Iterator[str]:
    for name, value in values.items():
        if is_thin(value, rows):
            yield (
                f"The log explored too little to answer for {name}: its choices rest on {value.effective_rows:,.0f} "
                f"effective rows, and the log has {value.mean_weight:.0%} of the rows that its propensities promise "
                "for them. Do not trust its interval."
            )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_NAMED])) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
