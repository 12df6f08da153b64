"""From a log's columns of further signals, or an export's `signals`, to amounts and delays."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

import numpy as np
import orjson
import polars as pl

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.signals import FURTHER, Signal
from afterpull_policies.offline.log import LoggedSignal

from ..export.rows import SIGNAL_TERMS
from ..schema.problems import InputError
from .source import ROW, Table

# The starts of roles. Each is followed by a signal's name.
AMOUNT, TIME, DELAY = "signal:", "signal_time:", "signal_delay:"
EXPORTED = ("signals", "signal_terms")


def signal_roles(amounts: Mapping[str, str], times: Mapping[str, str], delays: Mapping[str, str]) -> dict[str, str]:
    """Each maps signals' names to columns."""
    names = {*amounts, *times, *delays} - {"short"}
    if "long" in names or "short" in amounts:
        raise InputError(
            "The short and the long reward have flags of their own: --short, --long, --long-time, --delay."
        )
    if len(names) > len(FURTHER):
        raise InputError(f"There are {len(names)} further signals; the limit is {len(FURTHER)}.")
    if both := times.keys() & delays.keys():
        raise InputError(f"Give only one of --signal-time and --signal-delay for {min(both)!r}.")
    by_role = (AMOUNT, amounts), (TIME, times), (DELAY, delays)
    return {role + name: column for role, columns in by_role for name, column in columns.items()}


def names_in(roles: Mapping[str, str] | list[str]) -> list[str]:
    named = (role.partition(":")[2] for role in roles if role.startswith((AMOUNT, TIME, DELAY)))
    return [name for name in dict.fromkeys(named) if name != "short"]


def reward_times(roles: Iterable[str]) -> list[str]:
    return [role for role in roles if role == "long_time" or role.startswith(TIME)]


def delays_of(frame: pl.DataFrame, name: str) -> Floats | None:
    """NaN where the cell is blank, and None if the log has no such column."""
    if TIME + name in frame.columns:
        return (frame[TIME + name] - frame["time"]).to_numpy(writable=True)
    return frame[DELAY + name].to_numpy(writable=True) if DELAY + name in frame.columns else None


def signals_of(frame: pl.DataFrame, table: Table, long_max: float) -> list[LoggedSignal]:
    """An amount or a delay that is blank is NaN. With only a time, a signal is 1 where it has one, and otherwise 0."""
    if "signals" in frame.columns:
        return _exported(frame, table, long_max)
    found = []
    for name in names_in(frame.columns):
        delay = np.zeros(len(frame)) if (delays := delays_of(frame, name)) is None else delays
        amount = frame[AMOUNT + name].to_numpy() if AMOUNT + name in frame.columns else np.isfinite(delay) * 1.0
        largest = float(np.max(amount, where=amount > 0, initial=0)) or 1.0
        found.append(LoggedSignal(Signal(name, largest), amount / largest, delay))
    return found


def _exported(frame: pl.DataFrame, table: Table, long_max: float) -> list[LoggedSignal]:
    rows = frame.select(ROW, *EXPORTED, "time").with_row_index("position")
    terms = _exported_terms(rows, table, long_max)
    found = {name: LoggedSignal(it, *np.full((2, len(frame)), np.nan)) for name, it in terms.items()}
    for position, row, posted, defined, time in rows.drop_nulls(EXPORTED).iter_rows():
        with _as_exported(table, row, "signals"):
            for name, it in orjson.loads(posted).items():
                if name in orjson.loads(defined):
                    found[name].amount[position] = min(it["reward"] / terms[name].max, 1)
                    found[name].delay[position] = max(datetime.fromisoformat(it["posted_at"]).timestamp() - time, 0)
    return list(found.values())


def _exported_terms(rows: pl.DataFrame, table: Table, long_max: float) -> dict[str, Signal]:
    """A signal counts from the first row that has its terms."""
    terms: dict[str, Signal] = {}
    changes = rows.drop_nulls("signal_terms").unique("signal_terms", keep="first", maintain_order=True)
    for position, row, _, defined, time in changes.iter_rows():
        with _as_exported(table, row, "signal_terms"):
            for name, it in orjson.loads(defined).items():
                known = terms.get(name) or Signal(name, since=time - rows["time"][0] if position else None)
                fields = {field: it[field] for field in SIGNAL_TERMS}
                terms[name] = known._replace(**fields)._replace(value=it["value"] / long_max)
    return terms


@contextmanager
def _as_exported(table: Table, row: int, role: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        raise table.fault(row, role, "is not as the export wrote it") from None
