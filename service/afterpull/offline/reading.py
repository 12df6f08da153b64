"""From a user's table to a checked `Log`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.log import Log

from ..schema import limits
from ..schema.problems import InputError
from . import candidates, cells, signals
from .arms import UNIT_SEPARATOR, arms_of
from .cells import UNREADABLE
from .columns import MissingColumnError
from .features import contexts_of
from .options import LogOptions, require_coherent
from .source import JSON_ROLES, OVERFLOW, ROW, Table, is_feature, opened
from .times import seconds
from .unusable import unusable_contexts

_TIMES = ("time", "long_time", "exported_at", signals.TIME)  # the starts of roles
_NAMES = ("arm", "eligible", "unreported")
_EXPORT_TERMS = ("kappa", "short_max", "long_max", "open_seconds", "unreported", "exported_at")
_EXPORT = {name: name for name in ("arm", "short", "long", "propensity", "time", "eligible", "holdout", "void")}
_EXPORT["long_time"] = "long_posted_at"
_EXPORT[signals.TIME + "short"] = "short_posted_at"
_LATER_EXPORTS = (
    ("context", "slot", "pinned"),
    signals.EXPORTED,
    candidates.EXPORTED,
)  # the columns that each release has added
_TOTALS = ("total", "totals", "grand total", "sum")
_DAY_SECONDS = 86_400
_REMEDY_FOR_COSTS = ". A reward is 0 or more, and higher is better: if these are costs, change their sign"


@dataclass
class Reading:
    log: Log
    short_max: float | None  # None if the log has no such reward
    long_max: float | None
    end: float  # when the log was cut, in its own time
    columns: Mapping[str, str]  # by role
    options: LogOptions
    notes: list[str]  # what a reader should be told of the file itself
    outside_window: int  # rewards above 0, as are those below
    capped: int
    cut_off: float  # by the cap, in all
    dated_by_day: int  # that have the day of their pull, and no clock
    is_quantity: Mapping[str, bool] = field(default_factory=dict)  # by column of the context; the rest are categories
    slot_names: Sequence[str] = ()  # as the log has them, in order
    start: float = 0.0  # the first row's time


def read_log(source: Any, columns: Mapping[str, str], options: LogOptions) -> Reading:
    """With no columns named, `source` must be an export."""
    end, is_export = None, not columns
    if is_export:
        options, end = _export_options(source, options)
        columns = _export_columns(source)
    require_coherent(columns, options)
    with opened(source, columns) as table:
        frame = _parsed(table, options.time_format, exact_names=is_export)
        for role in signals.reward_times(columns):
            frame = _with_same_day_rewards(frame, role)
        _require_valid(frame, table, options)
        notes = list(table.notes)
        if is_export and (unusable := frame.select(pl.col("^(holdout|void|pinned)$")).sum_horizontal() > 0).any():
            frame = frame.filter(~unusable)
            notes.append(f"{unusable.sum()} voided, held-out or pinned pulls are left out: no policy chose them.")
        if frame.is_empty():
            raise InputError("The log has no rows to learn from.")
        if "time" in columns and not frame["time"].is_sorted():
            frame = frame.sort("time", maintain_order=True)
        return _reading(frame, table, options, end, notes)


def _export_columns(source: Any) -> dict[str, str]:
    columns = dict(_EXPORT)
    for added in ({name: name for name in names} for names in _LATER_EXPORTS):
        with suppress(MissingColumnError), opened(source, added):
            columns |= added
    return columns


def _export_options(source: Any, options: LogOptions) -> tuple[LogOptions, float]:
    try:
        with opened(source, {name: name for name in _EXPORT_TERMS}) as table:
            first = _parsed(replace(table, frame=table.frame.head(100)), options.time_format, exact_names=True)
    except MissingColumnError as error:
        raise InputError(f"Name the columns with --arm, --short and --long: this is not an export. {error}") from None
    if first.is_empty():
        raise InputError("The export has no rows to learn from.")
    stored = first.row(0, named=True) | {"window": first["open_seconds"][0]}
    unset = [
        name for name in ("kappa", "unreported", "short_max", "long_max", "window") if getattr(options, name) is None
    ]
    return replace(options, cap_rewards=True, **{name: stored[name] for name in unset}), stored["exported_at"]


def _parsed(table: Table, time_format: str | None, exact_names: bool) -> pl.DataFrame:
    schema = table.frame.collect_schema()
    times = sorted(filter(_is_time, table.names), key=lambda role: role != "time")
    numbers = [role for role in table.names if role not in (*times, *_NAMES) and not _is_feature_or_object(role)]
    names = {role: _name(role, schema[role], exact_names) for role in _NAMES if role in table.names}
    names |= {role: _feature(role, schema[role]) for role in table.names if _is_feature_or_object(role)}
    overflow = {OVERFLOW: pl.col(OVERFLOW).str.strip_chars() != ""} if OVERFLOW in schema else {}

    def parse(decimal_comma: bool) -> pl.DataFrame:
        columns = {role: cells.number(table, role, decimal_comma) for role in numbers}
        columns |= seconds(table, times, time_format, decimal_comma) | names
        rows = table.frame.select(ROW, **columns, **overflow)
        return rows.filter(pl.any_horizontal(pl.col(list(columns)).is_not_null())).collect(engine="streaming")

    frame = parse(decimal_comma=False)
    unreadable = any((frame[role] == UNREADABLE).any() for role in (*numbers, *times))
    return parse(decimal_comma=True) if unreadable and cells.has_decimal_commas(table, [*numbers, *times]) else frame


def _is_time(role: str) -> bool:
    return role.startswith(_TIMES)


def _with_same_day_rewards(frame: pl.DataFrame, role: str) -> pl.DataFrame:
    """A date without a clock reads as midnight, which on the pull's own day is before the pull."""
    came, shown = pl.col(role), pl.col("time")
    same_day = ((came % _DAY_SECONDS == 0) & (shown - came).is_between(0, _DAY_SECONDS, "none")).fill_null(False)
    dated = {role: pl.when(same_day).then(shown).otherwise(came)}
    return frame.with_columns(**dated, **{"same_day": same_day} if role == "long_time" else {})


def _is_feature_or_object(role: str) -> bool:
    """Such cells are read later, each by its own rules."""
    return role in JSON_ROLES or is_feature(role)


def _feature(role: str, dtype: pl.DataType) -> pl.Expr:
    if is_feature(role) and (dtype.is_numeric() or dtype == pl.Boolean):
        return pl.col(role)
    if dtype == pl.List:  # polars writes JSON only of a struct
        written = pl.struct(it=role).struct.json_encode().str.strip_prefix('{"it":').str.strip_suffix("}")
        return pl.when(pl.col(role).is_not_null()).then(written)
    if dtype == pl.Struct:
        return pl.col(role).struct.json_encode()
    # In a category, NA may be Namibia and None a plan.
    return _name(role, dtype, exact=False).cast(pl.String) if is_feature(role) else cells.text(role)


def _name(role: str, dtype: pl.DataType, exact: bool) -> pl.Expr:
    if dtype == pl.List:
        name = UNIT_SEPARATOR + pl.col(role).cast(pl.List(pl.String)).list.join(UNIT_SEPARATOR)
    else:
        name = pl.col(role).cast(pl.String) if exact else pl.col(role).cast(pl.String).str.strip_chars()
    return pl.when(name != "").then(name).cast(pl.Categorical)


def _require_valid(frame: pl.DataFrame, table: Table, options: LogOptions) -> None:
    checks = [(OVERFLOW, pl.col(OVERFLOW), "lies beyond the header's last column. Quote cells that hold a separator")]
    for role in table.names:
        cell = pl.col(role)
        if role in ("arm", "propensity", "time"):
            checks.append(
                (role, cell.is_null(), f"should hold the pull's {role}. Remove any row of totals or of units")
            )
        if _is_time(role):
            like = f"of --time-format {options.time_format}" if options.time_format else "like the log's first"
            checks.append((role, cell.is_infinite(), f"is not a time {like}"))
        elif role not in _NAMES and not _is_feature_or_object(role):
            checks.append((role, cell == UNREADABLE, "is not a plain number, such as 1250.5"))
            checks.append((role, cell < 0, "is negative" + _REMEDY_FOR_COSTS * (role in ("short", "long"))))
    for role, most in (("short", options.short_max or 1.0), ("long", options.long_max or 1.0)):
        most_allowed = limits.LARGEST_REWARD if role == "long" and options.cap_rewards else most
        remedy = f"the experiment's {role}_max" if options.imported_into else f"--{role}-max"
        checks.append((role, pl.col(role) > most_allowed, f"is above the maximum, {most_allowed:g}. Raise {remedy}"))
    amounts = [role for role in table.names if role.startswith(signals.AMOUNT)]
    checks += [(it, pl.col(it) > limits.LARGEST_REWARD, "is too large for an amount") for it in amounts]
    checks.append(("slot", pl.col("slot") % 1 != 0, "is not a whole number"))
    checks.append(("propensity", ~pl.col("propensity").is_between(1e-100, 1), "is not a probability above 0"))
    checks += [
        (it, pl.col(it) < pl.col("time"), "is before the pull's own time") for it in signals.reward_times(table.names)
    ]
    for role, broken, cause in checks:
        if role in frame.columns and (row := frame.select(pl.col(ROW).filter(broken).first()).item()) is not None:
            raise table.fault(row, role, cause)
    for role in () if table.has_types else (it for it in ("long", *amounts) if it in table.names):
        if ((frame[role].max() or 0) > 1) and (row := cells.row_in_doubt_of_thousands(table, role)):  # type: ignore[operator]
            raise table.fault(row, role, "may have a point for its thousands. Write 1250, or else 1.25 or 1.2500")
    if len(frame) > 1 and str(last := frame["arm"][-1]).casefold() in _TOTALS and (frame["arm"] == last).sum() == 1:
        raise table.fault(frame[ROW][-1], "arm", "looks like a row of totals. Remove it")


def _reading(frame: pl.DataFrame, table: Table, options: LogOptions, end: float | None, notes: list[str]) -> Reading:
    rows, has_long, zero = len(frame), "long" in frame.columns, silence_is_zero(options.unreported)
    names, arm, subsets, subset = arms_of(frame, table, any_number=options.imported_into == "catalog")
    timed = "time" in frame.columns and options.fixed_delay is None
    start = frame["time"][0] if timed else 0.0
    time = frame["time"].to_numpy() - start if timed else np.arange(rows, dtype=float)

    short_max, long_max = options.short_max or 1.0, options.long_max or 1.0
    short = frame["short"].to_numpy() / short_max if "short" in frame.columns else np.full(rows, np.nan)
    long = np.minimum(frame["long"].to_numpy() / long_max, 1) if has_long else np.zeros(rows)
    delay = _delays(frame, options)
    outside = delay > (options.window or np.inf)
    outside_window, long[outside] = int(np.count_nonzero(outside & (long > 0))), np.nan
    dated = np.isfinite(delay) & ~np.isnan(long)
    last = float(np.max(time + delay, where=dated, initial=time[-1]))
    further, short_delay = signals.signals_of(frame, table, long_max), signals.delays_of(frame, "short")
    others = [it.delay for it in further] + ([] if short_delay is None else [short_delay])
    longest = max(float(np.max(it, where=np.isfinite(it), initial=0)) for it in (np.where(dated, delay, 0), *others))
    window = options.window or longest or float(time[-1]) / rows or 1.0
    if undated := np.count_nonzero(np.isnan(delay) & (long > 0)):
        notes.append(f"{undated} long rewards have no delay. A policy learns them when the window closes.")
    for delays in (delay, *others):
        delays[np.isnan(delays)] = window
    for signal in further:
        if late := np.count_nonzero((signal.delay > window) & (signal.amount > 0)):
            notes.append(f"{late:,} events of {signal.terms.name!r} fall outside the window, and do not count.")
        amount = np.where(signal.delay > window, np.nan, signal.amount)
        signal.amount[:] = np.nan_to_num(amount) if zero else amount
    if zero:
        short, long = np.nan_to_num(short, copy=False), np.nan_to_num(long, copy=False)
    elif np.isnan(long).all():
        if outside_window:
            window_name = "the experiment's window_seconds" if options.imported_into else "--window and its unit"
            raise InputError(f"All {outside_window:,} long rewards came after the window. Check {window_name}.")
        raise InputError("No long reward is known. If a blank one means 0, pass --unreported zero.")
    if not has_long and options.kappa is None and not options.imported_into:
        notes.append("There is no long reward, so kappa is 1 and values are those of the short one.")

    slot = _slots(frame, table)
    propensity = frame["propensity"].to_numpy() if "propensity" in frame.columns else _shares(arm, slot)
    kappa = float(not has_long) if options.kappa is None else options.kappa
    contexts = contexts_of(frame, table)
    log = Log(
        names,
        arm,
        propensity,
        time,
        short,
        long,
        delay,
        window,
        kappa,
        "zero" if zero else "ignore",
        subset,
        subsets,
        contexts.by_row,
        slot,
        short_delay,
        further,
        candidates.logged_candidates(frame, table, names, arm, is_scored=options.imported_into is None),
    )
    return Reading(
        log,
        start=start,
        short_max=short_max if "short" in frame.columns else None,
        long_max=long_max if has_long else None,
        end=last if end is None else end - start,
        columns=table.names,
        options=options,
        notes=[*notes, *contexts.notes, *unusable_contexts(log, contexts.is_quantity)],
        outside_window=outside_window,
        capped=int((frame["long"] > long_max).sum()) if has_long else 0,
        cut_off=float((frame["long"] - long_max).clip(0).sum()) if has_long else 0.0,
        dated_by_day=int(frame["same_day"].sum()) if "same_day" in frame.columns else 0,
        is_quantity=contexts.is_quantity,
        slot_names=[] if slot is None else [f"{it:.0f}" for it in frame["slot"].drop_nulls().unique().sort()],
    )


def _slots(frame: pl.DataFrame, table: Table) -> Ints | None:
    """Slots are numbered in order, whether the log counts from 0 or from 1. A blank one is a single select."""
    if "slot" not in frame.columns or frame["slot"].is_null().all():
        return None
    slot: Ints = frame["slot"].rank("dense").fill_null(0).to_numpy().astype(np.int64) + NO_SLOT
    if slot.max() > limits.SLOTS:
        raise InputError(
            f"Column {table.names['slot']!r} has {slot.max()} different slots; the limit is {limits.SLOTS}."
        )
    return slot


def _shares(arm: Ints, slot: Ints | None) -> Floats:
    """Each row's arm's share of its slot."""
    slot = np.zeros_like(arm) if slot is None else slot
    pair = slot * (arm.max() + 1) + arm
    return np.asarray(np.bincount(pair)[pair] / np.bincount(slot)[slot])


def _delays(frame: pl.DataFrame, options: LogOptions) -> Floats:
    if "long_time" in frame.columns:
        return (frame["long_time"] - frame["time"]).to_numpy(writable=True)
    if "delay" in frame.columns:
        return frame["delay"].to_numpy(writable=True)
    return np.full(len(frame), float(options.fixed_delay or 0))
