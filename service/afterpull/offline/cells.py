"""Turning a table's cells into numbers. A blank becomes null, and what cannot be read becomes UNREADABLE."""

import math
from collections.abc import Sequence

import polars as pl

from ..schema.problems import InputError
from .source import Table

UNREADABLE = -math.inf

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"]
_COMMA_NUMBER = r"^\d+,\d+([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[1-9]\d{0,2},\d{3}$"

_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d %Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y")
_CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_YEAR_1985 = 5e8  # about, in seconds since 1970
_FIRST_YEAR = 1900  # %Y also reads a two-digit year, as one in antiquity
# Dates of this century that look like counts of seconds: a spreadsheet's serial days, and digits run together.
_LOOKALIKES = {
    "days": (36_526, 73_051),
    "%Y%m%d": (2e7, 2.1e7),
    "%Y%m%d%H%M": (2e11, 2.1e11),
    "%Y%m%d%H%M%S": (2e13, 2.1e13),
}


def text(role: str) -> pl.Expr:
    cell = pl.col(role).cast(pl.String).str.strip_chars()
    return pl.when(~cell.str.to_lowercase().is_in(_BLANKS)).then(cell)


def number(table: Table, role: str, decimal_comma: bool) -> pl.Expr:
    dtype = table.frame.collect_schema()[role]
    if dtype == pl.Duration:
        return pl.col(role).dt.total_microseconds() / 1e6
    if dtype.is_numeric() or dtype == pl.Boolean:
        return pl.col(role).cast(pl.Float64).fill_nan(None)
    cell = text(role)
    # Beside decimal commas a point may separate thousands, so it is made unreadable.
    digits = cell.str.replace_many([".", ","], ["?", "."]) if decimal_comma else cell
    word = cell.str.to_lowercase().replace_strict(_WORDS, default=UNREADABLE, return_dtype=pl.Float64)
    return pl.when(cell.is_not_null()).then(digits.cast(pl.Float64, strict=False).fill_nan(None).fill_null(word))


def has_decimal_commas(table: Table, roles: Sequence[str]) -> bool:
    """Whether some cell can only be read so: 0,25 can, and 1,250 cannot."""
    plain = (text(role).str.contains(_COMMA_NUMBER) & ~text(role).str.contains(_MAYBE_THOUSANDS) for role in roles)
    return bool(table.frame.select(pl.any_horizontal(plain).any()).collect(engine="streaming").item())


def seconds(table: Table, roles: Sequence[str], time_format: str | None, decimal_comma: bool) -> dict[str, pl.Expr]:
    """Dates as seconds since 1970, in UTC unless they name a zone. Of numbers, only differences mean anything."""
    schema = table.frame.collect_schema()
    typed = {role: _epoch(pl.col(role).cast(pl.Datetime("us"))) for role in roles if schema[role].is_temporal()}
    written = [role for role in roles if role not in typed]
    if not written:
        return typed
    if time_format == "seconds":
        return typed | {role: number(table, role, decimal_comma) for role in written}
    if time_format == "days":  # rounded, since an hour is an endless fraction of a day
        return typed | {role: (number(table, role, decimal_comma) * 86_400).round(3) for role in written}
    if time_format:
        return typed | {role: _dated(text(role), [time_format]) for role in written}
    firsts = table.frame.select(pl.coalesce(map(text, written)).alias("first")).drop_nulls().head(1).collect()
    first = firsts.select(pl.col("first").str.replace(",", ".").cast(pl.Float64, strict=False)).to_series()
    if first.is_not_null().all():
        return typed | {role: _counted(table, role, decimal_comma) for role in written}
    spelling = _day_spelling(table, written, firsts)
    return typed | {role: _moment(role, spelling) for role in written}


def _counted(table: Table, role: str, decimal_comma: bool) -> pl.Expr:
    """Each column has its own unit, since a pull and its sale often come from different systems."""
    counts = number(table, role, decimal_comma)
    first = next(iter(table.frame.select(counts).drop_nulls().head(1).collect().to_series()), 0.0)
    if role == "time" or "time" not in table.names:
        _refuse_lookalikes(table, role, first, decimal_comma)
    if first < _YEAR_1985:
        return counts
    in_seconds = counts / _units_per_second(first)
    return pl.when(~in_seconds.is_between(_YEAR_1985 / 10, _YEAR_1985 * 100)).then(UNREADABLE).otherwise(in_seconds)


def _refuse_lookalikes(table: Table, role: str, first: float, decimal_comma: bool) -> None:
    times = number(table, role, decimal_comma)
    for time_format, (low, high) in _LOOKALIKES.items():
        all_within = times.is_between(low, high).all()
        if low <= first <= high and table.frame.select(all_within).collect(engine="streaming").item():
            raise InputError(
                f"Column {table.names[role]!r}: {first:.15g} and the numbers after it could be dates or seconds. "
                f"Say which with --time-format {time_format} or --time-format seconds."
            )


def _units_per_second(first: float) -> float:
    """A count since 1970 that is too large to be seconds is in milli-, micro- or nanoseconds."""
    return next((scale for scale in (1e9, 1e6, 1e3) if first >= _YEAR_1985 * scale), 1.0)


def _day_spelling(table: Table, roles: Sequence[str], first: pl.DataFrame) -> str:
    """The one spelling of the day that the whole log uses."""
    fitting = [day for day in _DAYS if first.select(_moment("first", day)).item() != UNREADABLE]
    if len(fitting) < 2:
        return (fitting or _DAYS)[0]
    one, other = ([_moment(role, day) for role in roles] for day in fitting[:2])
    unread = [pl.sum_horizontal(moment == UNREADABLE for moment in moments).sum() for moments in (one, other)]
    differ = pl.any_horizontal(a != b for a, b in zip(one, other, strict=True)).any()
    counts = table.frame.select(one=unread[0], other=unread[1], differ=differ).collect(engine="streaming").row(0)
    if not counts[0] and not counts[1] and counts[2]:
        raise InputError(
            f"Column {table.names[roles[0]]!r}: {first.item()!r} and the dates after it could have the day or the "
            "month first. Say which with --time-format, such as '%d/%m/%Y %H:%M'."
        )
    return fitting[1] if counts[1] < counts[0] else fitting[0]


def _moment(role: str, day: str) -> pl.Expr:
    cell = text(role).str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"\s*(Z|UTC)$", "").str.replace_all(", ", " ")
    return _dated(cell, [day + clock for clock in _CLOCKS])


def _dated(cell: pl.Expr, formats: Sequence[str]) -> pl.Expr:
    moment = pl.coalesce(cell.str.to_datetime(one, time_unit="us", time_zone="UTC", strict=False) for one in formats)
    read = pl.when(moment.dt.year() >= _FIRST_YEAR).then(_epoch(moment)).otherwise(UNREADABLE)
    return pl.when(cell.is_not_null()).then(read)


def _epoch(moment: pl.Expr) -> pl.Expr:
    return moment.dt.epoch("us") / 1e6
