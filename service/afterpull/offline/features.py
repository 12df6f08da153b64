"""From a log's feature columns, or an export's `context`, to one context per row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson
import polars as pl

from afterpull_policies.evidence.contexts import NO_FEATURES, Context
from afterpull_policies.evidence.features import encode_features

from ..schema import limits
from ..schema.problems import InputError
from . import cells
from .source import CATEGORY, FEATURE, ROW, Table, is_feature

_DECIMAL_COMMA = r"^(-?\d+),(\d+)$"
_LEADING_ZERO = r"^0\d"
_TRAILING_ZERO = r"\.\d+0$"
# A category with more values than this, of which this share are numbers, was probably meant as a quantity.
_MANY_VALUES, _MOSTLY_NUMBERS = 20, 0.8


class Contexts(NamedTuple):
    by_row: list[Context] | None  # None if no row has any feature
    is_quantity: Mapping[str, bool] = {}  # by column
    notes: Sequence[str] = ()


def feature_roles(columns: Sequence[str], categories: Sequence[str] = ()) -> dict[str, str]:
    """`categories` are features too, whether or not they are among the `columns`."""
    roles = {(CATEGORY if column in categories else FEATURE) + column: column for column in (*columns, *categories)}
    if len(roles) > limits.FEATURES:
        raise InputError(f"--context names {len(roles)} columns; the limit is {limits.FEATURES}.")
    return roles


def contexts_of(frame: pl.DataFrame, table: Table) -> Contexts:
    """`frame` has the features as they were written."""
    columns, notes = {}, []
    for role in filter(is_feature, frame.columns):
        name, column = table.names[role], frame[role]
        if role.startswith(CATEGORY):
            column = column.cast(pl.String)
        elif column.dtype == pl.String:
            column, note = _typed(column.alias(name), table.has_types)
            notes += [note] if note else []
        columns[name] = column
    if columns:
        by_row = list(map(encode_features, pl.DataFrame(columns).iter_rows(named=True)))
    else:
        by_row = objects_in(frame, table, "context") if "context" in frame.columns else []
    is_quantity = {name: column.dtype.is_numeric() for name, column in columns.items()}
    return Contexts(by_row if any(context != NO_FEATURES for context in by_row) else None, is_quantity, notes)


def objects_in(frame: pl.DataFrame, table: Table, role: str) -> list[bytes]:
    """From a column whose cells are JSON objects of features."""
    written = frame.select(role, ROW).unique(role, keep="first", maintain_order=True)
    parsed = {text: _parsed(text, row, table, role) for text, row in written.iter_rows()}
    return [parsed[text] for text in frame[role]]


def _typed(column: pl.Series, has_types: bool) -> tuple[pl.Series, str | None]:
    """A column of text as numbers, booleans or itself, and a note if it stays text though it looks like a quantity."""
    filled = column.to_frame("cell").select(cells.text("cell")).to_series()
    values = filled.drop_nulls().unique(maintain_order=True)
    if not has_types and len(values) and values.str.to_lowercase().is_in(["true", "false"]).all():
        return filled.str.to_lowercase() == "true", None
    if not (cause := _why_no_quantity(values, has_types)):
        numbers = _numbers(filled)
        return numbers.set(numbers.is_infinite(), None), None
    is_surprising = _numbers(values).count() > max(_MANY_VALUES, _MOSTLY_NUMBERS * len(values))
    note = f"The context {column.name!r} is read as {len(values):,} categories, and not as a quantity, since {cause}."
    return column, note if is_surprising else None


def _why_no_quantity(values: pl.Series, has_types: bool) -> str | None:
    """Distinct texts are a quantity only if reading them as numbers loses nothing that was written."""
    numbers, pointed = _numbers(values), _with_points(values)
    decimals = pointed.str.extract(r"\.(\d+)$").str.len_chars().drop_nulls()
    in_thousands = values.str.contains(cells.MAYBE_THOUSANDS)
    causes = {
        "is not a number": numbers.is_null(),
        "is stored as text": numbers.is_not_null() & has_types,
        "starts with a zero, as a code does": values.str.contains(_LEADING_ZERO),
        "is also written in another way": numbers.is_duplicated() & (numbers != 0),  # rounding leaves 0.0 and -0.0
        "ends in a zero, as a version does": pointed.str.contains(_TRAILING_ZERO) & (decimals.n_unique() > 1),
        "has a point beside decimal commas": values.str.contains(".", literal=True) & (values != pointed).any(),
        "may be in thousands or have a decimal comma": in_thousands & (in_thousands == (values != pointed)).all(),
    }
    return next((f"{values.filter(holds)[0]!r} {cause}" for cause, holds in causes.items() if holds.any()), None)


def _numbers(texts: pl.Series) -> pl.Series:
    return _with_points(texts).cast(pl.Float64, strict=False)


def _with_points(texts: pl.Series) -> pl.Series:
    return texts.str.replace(_DECIMAL_COMMA, "$1.$2")


def _parsed(text: str | None, row: int, table: Table, role: str) -> bytes:
    try:
        features: Any = orjson.loads(text or "{}")
        return encode_features(features or {})
    except (orjson.JSONDecodeError, AttributeError, TypeError):
        raise table.fault(row, role, "is not a JSON object of features") from None
