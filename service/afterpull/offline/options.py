"""How a log is to be read, and which columns and options go together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from afterpull_policies.evidence.rules import Unreported

from ..schema.problems import InputError
from . import signals
from .columns import plain
from .source import is_feature

_KNOWN_AFTER_CHOICE = ("arm", "propensity", "short", "long", "delay", signals.AMOUNT, signals.TIME, signals.DELAY)


@dataclass(frozen=True)
class LogOptions:
    """How to read the log. None takes an export's own value, or else the default."""

    kappa: float | None = None
    unreported: Unreported | None = None
    short_max: float | None = None
    long_max: float | None = None
    window: float | None = None
    fixed_delay: int | None = None
    cap_rewards: bool = False
    time_format: str | None = None
    imported_into: Literal["arms", "catalog"] | None = None  # the kind of experiment, if it is not for a replay


def require_coherent(columns: Mapping[str, str], options: LogOptions) -> None:
    delays = ("delay" in columns) + ("long_time" in columns) + (options.fixed_delay is not None)
    sizes, is_scored = (options.short_max, options.long_max, options.window), options.imported_into is None
    faults = {
        "Name the column of arms with --arm.": "arm" not in columns,
        "Name a column of rewards with --short or --long.": not {"short", "long"} & columns.keys(),
        "Give only one of --delay, --fixed-delay and --long-time.": delays > 1,
        "--long-time needs --time.": "long_time" in columns and "time" not in columns,
        "--signal-time needs --time.": bool(signals.reward_times(columns)) and "time" not in columns,
        "--fixed-delay counts rows, but with --time, a signal's time counts seconds. Drop one of the three.": (
            options.fixed_delay is not None
            and "time" in columns
            and any(role.startswith((signals.TIME, signals.DELAY)) for role in columns)
        ),
        "--eligible needs --propensity.": is_scored and "eligible" in columns and "propensity" not in columns,
        "--candidates needs --propensity.": is_scored and "candidates" in columns and "propensity" not in columns,
        "--features needs --candidates.": is_scored and "features" in columns and "candidates" not in columns,
        "Give only one of --eligible and --candidates.": {"eligible", "candidates"} <= columns.keys()
        and "catalog" not in columns,
        "--fixed-delay counts rows, but with --time, --window counts seconds. Drop one of the three.": (
            options.fixed_delay is not None and options.window is not None and "time" in columns
        ),
        "--fixed-delay cannot be negative.": (options.fixed_delay or 0) < 0,
        "--kappa must lie in [0, 1].": not 0 <= (options.kappa or 0) <= 1,
        "--kappa above 0 needs --short.": bool(options.kappa) and "short" not in columns,
        "With --kappa 0 only the long reward counts. Name it with --long.": options.kappa == 0
        and "long" not in columns,
        "--unreported is zero or ignore.": options.unreported not in (None, "zero", "ignore"),
        "--short-max, --long-max and --window must be above 0.": any(
            size is not None and not 0 < size < math.inf for size in sizes
        ),
    }
    for message, broken in faults.items():
        if broken:
            raise InputError(message)
    _require_contexts_known_in_time(columns)


def _require_contexts_known_in_time(columns: Mapping[str, str]) -> None:
    """A policy that was told the outcome beforehand would seem to gain a great deal."""
    outcomes = {plain(column) for role, column in columns.items() if role.startswith(_KNOWN_AFTER_CHOICE)}
    for role, column in columns.items():
        if is_feature(role) and plain(column) in outcomes:
            raise InputError(f"Column {column!r} cannot be a context: it is known only once the arm has been chosen.")
