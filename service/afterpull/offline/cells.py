"""Turning a table's cells into numbers. A blank becomes null, and what cannot be read becomes UNREADABLE."""

import math
from collections.abc import Sequence

import polars as pl

from .source import ROW, Table

UNREADABLE = -math.inf

_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1.0) | dict.fromkeys(("false", "no", "f", "n"), 0.0)
_BLANKS = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"]
_COMMA_NUMBER = r"^\d+,\d+([eE][-+]?\d+)?$"
MAYBE_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"
_MAYBE_POINTED_THOUSANDS = r"^[1-9]\d{0,2}\.\d{3}$"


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
    plain = (text(role).str.contains(_COMMA_NUMBER) & ~text(role).str.contains(MAYBE_THOUSANDS) for role in roles)
    return bool(table.frame.select(pl.any_horizontal(plain).any()).collect(engine="streaming").item())


def row_in_doubt_of_thousands(table: Table, role: str) -> int | None:
    """The first like 1.250, if all cells with a point are like it, and the others are whole numbers."""
    cell = text(role)
    is_alike, has_point = cell.str.contains(_MAYBE_POINTED_THOUSANDS), cell.str.contains(".", literal=True)
    is_suspect = (is_alike & cell.str.ends_with("0")) | (cell.cast(pl.Int64, strict=False) > 1)
    is_in_doubt = (is_alike == has_point).all() & ~has_point.all() & is_suspect.any()
    row = pl.when(is_in_doubt).then(pl.col(ROW).filter(is_alike).first())
    found: int | None = table.frame.select(row).collect(engine="streaming").item()
    return found
