"""What a replay takes for granted, in the log's own words."""

from collections.abc import Iterator

import numpy as np

from afterpull_policies.evidence.rules import silence_is_zero

from ..stats.display import quoted
from . import signals
from .reading import Reading


def scale_of(reading: Reading) -> float:
    """What turns a value into the units of the long reward, or without one of the short."""
    return reading.long_max or reading.short_max or 1.0


def unit_of(reading: Reading) -> str:
    """That of the log's time, its delays and its window."""
    return "seconds" if "time" in reading.columns and reading.options.fixed_delay is None else "rows"


def measure_of(reading: Reading) -> str:
    """What is earned, such as `revenue + 2.5 × click`."""
    valued = ((it.terms.name, it.terms.value * scale_of(reading)) for it in reading.log.signals if it.terms.value)
    return _of_rewards(reading) + "".join(f" {'+−'[value < 0]} {abs(value):g} × {name}" for name, value in valued)


def _of_rewards(reading: Reading) -> str:
    columns = dict(reading.columns)
    if reading.capped:
        columns["long"] += f" (capped at {reading.long_max:,.10g})"
    if not (reading.log.kappa and reading.short_max):
        return columns["long"]
    weight = reading.log.kappa * scale_of(reading) / reading.short_max
    short = columns["short"] if weight == 1 else f"{weight:g} × {columns['short']}"
    return f"{columns['long']} + {short}" if "long" in columns else short


def assumptions_of(reading: Reading) -> Iterator[str]:
    log, named = reading.log, {role: quoted(column) for role, column in reading.columns.items()}
    if "propensity" not in named:
        yield (
            "The propensities, which are the chances with which arms were shown, are guessed from each arm's share of "
            "the log. That is right only if visitors were split at random, at rates that never changed."
        )
    if "time" not in named:
        yield "The rows are taken to be in order of time."
    if "long" in named:
        yield from _of_delays(reading, named["long"])
        blank = "0" if silence_is_zero(log.unreported) else "unknown, and like the known ones of its arm"
        yield f"A blank reward is taken to be {blank}."
    if reading.options.cap_rewards:
        yield f"Rewards above {scale_of(reading):,.10g} are capped at that. There are {reading.capped:,}."
    for name in signals.names_in(reading.columns):
        if not {signals.TIME + name, signals.DELAY + name} & named.keys():
            yield f"{quoted(name)} has no time, so it is taken to be known at once. That flatters a policy."
    if any(it.terms.value for it in log.signals):
        yield f"What is earned is {measure_of(reading)}."
    elif log.kappa:
        yield f"With κ = {log.kappa:g}, what is earned is {measure_of(reading)}."
    elif "short" in named:
        yield f"With κ = 0, only {named['long']} is earned. A policy may still learn from {named['short']}."
    for kind, is_quantity in (("quantities", True), ("categories", False)):
        if contexts := [quoted(column) for column, it in reading.is_quantity.items() if it == is_quantity]:
            yield f"These contexts are read as {kind}: {', '.join(contexts)}."
    if log.slot is not None:
        yield "A reward depends on its arm and its slot, and not on what was shown beside it."
    if log.candidates:
        yield (
            "Among candidates, a policy learns from every row, as if the log had done its exploring. It is scored on "
            "the rows that have their candidates, which are taken to be like the others."
        )
        yield "Each fit of the policy's model is taken to need no time. Live it takes seconds."
        yield "Candidates that the log never or hardly showed may earn from nothing to twice what the log did."
    if not log.is_catalog:
        yield (
            f"{'Otherwise a' if log.candidates else 'A'} policy learns only from rows in which the log showed what it "
            "would have shown. Live it would see more, "
            "and learn sooner, so the value of a policy that learns tends to be too low."
        )


def _of_delays(reading: Reading, long: str) -> Iterator[str]:
    options, columns, unit = reading.options, reading.columns, unit_of(reading)
    if options.fixed_delay is not None:
        yield f"The delay is invented: every {long} is taken to be known {options.fixed_delay:,} rows later."
    elif not {"delay", "long_time"} & columns.keys():
        yield f"The log gives no delay, so {long} is taken to be known at once. That flatters a policy that learns."
    if reading.dated_by_day:
        yield f"{reading.dated_by_day:,} of the rewards have only their pull's date, and are taken to come at once."
    if options.window:
        yield (
            f"Rewards that came more than {options.window:,.10g} {unit} after their pull fall outside the window, "
            f"and do not count. There are {reading.outside_window:,}."
        )
    elif options.fixed_delay is None and np.any(reading.log.delay):
        yield f"No window was given, so every reward counts. The longest delay is {reading.log.window:,.10g} {unit}."
