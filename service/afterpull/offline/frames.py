"""Logs that are in memory: data frames, arrays, mappings of columns, and lists of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import polars as pl

from ..schema.problems import InputError
from .columns import positions

_PANDAS_BLANKS = ("NaTType", "NAType")


def frame_of(log: Any, names: Mapping[str, str]) -> pl.LazyFrame:
    """The named columns, each under its role."""
    if isinstance(log, pl.DataFrame | pl.LazyFrame):
        header = log.lazy().collect_schema().names()
        return log.lazy().select(**{role: pl.nth(at) for role, at in positions(header, names).items()})
    is_rows = isinstance(log, list | tuple) and all(isinstance(row, Mapping) for row in log)
    keys = list({key: None for row in log for key in row}) if is_rows else _keys(log)
    chosen = {role: keys[at] for role, at in positions(map(str, keys), names).items()}
    columns = {role: _series([row.get(key) for row in log] if is_rows else log[key]) for role, key in chosen.items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{names[role]!r} has {len(column)}" for role, column in columns.items())
        raise InputError(f"The columns must have the same number of rows: {lengths}.")
    return pl.LazyFrame(columns)


def _keys(log: Any) -> list[Any]:
    if hasattr(log, "keys"):
        return list(log.keys())
    if names := getattr(log, "column_names", None) or getattr(getattr(log, "dtype", None), "names", None):
        return list(names)
    raise InputError("A log is a file, a data frame, a mapping of names to columns, or a list of such rows.")


def _series(column: Any) -> pl.Series:
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    if not isinstance(column, list | tuple):
        column = np.asarray(column)
        if column.ndim != 1:
            raise InputError(f"A column must have one dimension, but one has the shape {column.shape}.")
        if column.dtype.kind in "biufMm":
            known = {"M": "datetime64[us]", "m": "timedelta64[us]", "f": "float64"}
            return pl.Series(column.astype(known.get(column.dtype.kind, column.dtype.newbyteorder("="))))
    return pl.Series([_cell(cell) for cell in column], strict=False)


def _cell(cell: Any) -> Any:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, Mapping):  # a context, whose features differ from row to row
        return orjson.dumps(cell, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    if isinstance(cell, list | tuple | set):
        return orjson.dumps(
            [it if isinstance(it, Mapping) else str(it) for it in cell], option=orjson.OPT_SERIALIZE_NUMPY
        ).decode()
    if type(cell).__name__ in _PANDAS_BLANKS or cell != cell:
        return None
    return cell.decode() if isinstance(cell, bytes) else cell
