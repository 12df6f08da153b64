"""Turning a table's dates and counts of time into seconds. What cannot be read becomes UNREADABLE."""

from collections.abc import Sequence

import polars as pl

from ..schema.problems import InputError
from .cells import UNREADABLE, number, text
from .source import ROW, Table

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %B %Y", "%d-%B-%Y", "%B %d %Y"),
    *("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d %B %y", "%d-%B-%y"),
    *("%y.%m.%d", "%m.%d.%y", "%y-%B-%d", "%y %B %d"),
)
_CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_CLOCKS_WITHOUT_COLONS = (" %H%M%S%.f%#z", " %H%M%S%.f")  # ISO 8601's basic format, whose day is %Y%m%d
_YEAR_1985 = 5e8  # about, in seconds since 1970
_FIRST_YEAR = 1900  # %Y also reads a two-digit year, as one in antiquity
# Dates of this century that look like counts of seconds: a spreadsheet's serial days, and digits run together.
_LOOKALIKES = {
    "days": (36_526, 73_051),
    "%Y%m%d": (2e7, 2.1e7),
    "%Y%m%d%H": (2e9, 2.1e9),
    "%Y%m%d%H%M": (2e11, 2.1e11),
    "%Y%m%d%H%M%S": (2e13, 2.1e13),
}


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
    if time_format == "%Y%m%d%H":  # polars reads no hour without its minutes
        return typed | {role: _dated(text(role) + "00", [time_format + "%M"]) for role in written}
    if time_format and time_format not in _DAYS:
        return typed | {role: _dated(text(role), [time_format]) for role in written}
    source = pl.coalesce(pl.when(text(role).is_not_null()).then(pl.lit(role)) for role in written)
    first = table.frame.select(ROW, first=pl.coalesce(map(text, written)), role=source).drop_nulls().head(1).collect()
    if not time_format and first["first"].str.replace(",", ".").cast(pl.Float64, strict=False).is_not_null().all():
        return typed | {role: _counted(table, role, decimal_comma) for role in written}
    spelling = time_format or _day_spelling(table, written, first)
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
    """The one spelling of the day that the whole log uses. `first` has the first time that it gives, and its row."""
    tidied = first.select(_tidied("first"))
    # Trying every clock after every day is slow, so each day is first looked for on its own.
    found = tidied.select(**{day: pl.col("first").str.to_date(day, strict=False, exact=False) for day in _DAYS})
    likely = [day for day in _DAYS if found[day].item()]
    fitting = [day for day in likely if tidied.select(_moment("first", day)).item() != UNREADABLE]
    if not fitting:
        raise table.fault(
            first[ROW].item(),
            first["role"].item(),
            "is not a time in any spelling that is known. Give its pattern, such as --time-format '%d/%m/%Y %H.%M'",
        )
    if len(fitting) == 1:
        return fitting[0]
    unread = {day: pl.sum_horizontal(_moment(role, day) == UNREADABLE for role in roles).sum() for day in fitting}
    faults = table.frame.select(**unread).collect(engine="streaming").row(0, named=True)
    best, *rivals = sorted(fitting, key=faults.__getitem__)
    rivals = [day for day in rivals if not faults[day]]
    differ = [_moment(role, day) != _moment(role, best) for day in rivals for role in roles]
    if differ and table.frame.select(pl.any_horizontal(differ).any()).collect(engine="streaming").item():
        choices = " or ".join(f"--time-format '{day}'" for day in (best, *rivals))
        raise InputError(
            f"Column {table.names[first['role'].item()]!r}: in {first['first'].item()!r} and the dates after it, the "
            f"order of day, month and year is not clear. Say which with {choices}."
        )
    return best


def _moment(role: str, day: str) -> pl.Expr:
    """The day is spelt as given, and any usual clock may follow it."""
    return _dated(_tidied(role), [day + it for it in (*_CLOCKS, *_CLOCKS_WITHOUT_COLONS * (day == "%Y%m%d"))])


def _tidied(role: str) -> pl.Expr:
    cell = text(role).str.replace(r"(\d)[Tt](\d)", "$1 $2").str.replace(r"\s*([Zz]|UTC|GMT)$", "")
    return cell.str.replace_all(", ", " ").str.replace(r"(:\d\d),(\d)", "$1.$2")


def _dated(cell: pl.Expr, formats: Sequence[str]) -> pl.Expr:
    moment = pl.coalesce(cell.str.to_datetime(one, time_unit="us", time_zone="UTC", strict=False) for one in formats)
    read = pl.when(moment.dt.year() >= _FIRST_YEAR).then(_epoch(moment)).otherwise(UNREADABLE)
    return pl.when(cell.is_not_null()).then(read)


def _epoch(moment: pl.Expr) -> pl.Expr:
    return moment.dt.epoch("us") / 1e6
