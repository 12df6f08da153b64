"""From a log's feature columns, or an export's `context`, to one context per row."""

from collections.abc import Sequence
from typing import Any

import orjson
import polars as pl

from afterpull_policies.evidence.contexts import NO_FEATURES, Context
from afterpull_policies.evidence.features import encode_features

from ..schema import limits
from ..schema.problems import InputError
from .source import ROW, Table

FEATURE = "feature:"  # the start of a feature's role
_CODE = r"^0\d"  # such as a postcode: it is digits, but no quantity
_DECIMAL_COMMA = r"^(-?\d+),(\d+)$"


def feature_roles(columns: Sequence[str]) -> dict[str, str]:
    if len(columns) > limits.FEATURES:
        raise InputError(f"--context names {len(columns)} columns; the limit is {limits.FEATURES}.")
    return {FEATURE + column: column for column in columns}


def contexts_of(frame: pl.DataFrame, table: Table) -> list[Context] | None:
    """`frame` has the features as they were written. None if no row has any."""
    if roles := [role for role in frame.columns if role.startswith(FEATURE)]:
        typed = pl.DataFrame({role.removeprefix(FEATURE): _typed(frame[role]) for role in roles})
        contexts = list(map(encode_features, typed.iter_rows(named=True)))
    elif "context" in frame.columns:
        contexts = objects_in(frame, table, "context")
    else:
        return None
    return contexts if any(context != NO_FEATURES for context in contexts) else None


def objects_in(frame: pl.DataFrame, table: Table, role: str) -> list[bytes]:
    """From a column whose cells are JSON objects of features."""
    written = frame.select(role, ROW).unique(role, keep="first", maintain_order=True)
    parsed = {text: _parsed(text, row, table, role) for text, row in written.iter_rows()}
    return [parsed[text] for text in frame[role]]


def _typed(column: pl.Series) -> pl.Series:
    """A column of text is a quantity if every cell that is not blank is a number. Otherwise it is a category."""
    if column.dtype != pl.String:
        return column
    numbers = column.str.replace(_DECIMAL_COMMA, "$1.$2").cast(pl.Float64, strict=False)
    is_quantity = numbers.null_count() == column.null_count() and not column.str.contains(_CODE).any()
    return numbers.set(numbers.is_infinite(), None) if is_quantity else column


def _parsed(text: str | None, row: int, table: Table, role: str) -> bytes:
    try:
        features: Any = orjson.loads(text or "{}")
        return encode_features(features or {})
    except (orjson.JSONDecodeError, AttributeError, TypeError):
        raise table.fault(row, role, "is not a JSON object of features") from None
