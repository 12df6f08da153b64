"""Opening a log, whatever holds it, as a lazy table of the columns that were asked for."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl

from ..schema.problems import InputError

ROW = "row"
OVERFLOW = "overflow"  # a cell beyond the header's last column
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Table:
    """Columns are named by their role. `row` numbers rows as the user's own tool shows them."""

    frame: pl.LazyFrame
    names: Mapping[str, str]  # each role's column, as the user named it

    def fault(self, row: int, role: str, cause: str) -> InputError:
        cell = self.frame.filter(pl.col(ROW) == row).select(role).collect(engine="streaming").item()
        shown = "the blank cell" if cell is None or not str(cell).strip() else repr(str(cell)[:80])
        where = f", column {self.names[role]!r}" if role in self.names else ""
        return InputError(f"Row {row}{where}: {shown} {cause}.")


@contextmanager
def opened(log: Any, names: Mapping[str, str]) -> Iterator[Table]:
    path = Path(log) if isinstance(log, str | PathLike) else None
    is_json = path is not None and path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    try:
        if path is None:
            frame = _of_columns(log, names)
        elif path.suffix.lower() in (".parquet", ".pq"):
            frame = _of_columns(pl.scan_parquet(path, glob=False), names)
        else:
            frame = (_json_lines if is_json else _delimited)(path, names)
        yield Table(frame, names)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, JSON Lines or Parquet.") from None
    except (pl.exceptions.PolarsError, csv.Error) as error:
        if path and is_json:
            list(_json_keys(path))  # raises at the line that is not JSON
        raise InputError(f"Cannot read {path or 'the log'}: {str(error).splitlines()[0]}") from None


def _of_columns(log: Any, names: Mapping[str, str]) -> pl.LazyFrame:
    if isinstance(log, pl.DataFrame | pl.LazyFrame):
        header = log.lazy().collect_schema().names()
        frame = log.lazy().select(**{role: pl.nth(at) for role, at in _positions(header, names).items()})
    else:
        keys = list(log.keys())
        frame = pl.LazyFrame({role: _series(log[keys[at]]) for role, at in _positions(map(str, keys), names).items()})
    return frame.with_row_index(ROW, 1)


def _series(column: Any) -> pl.Series:
    if isinstance(column, list | tuple) or (column := np.asarray(column)).dtype == object:
        # pandas marks a blank with NaN, NaT or NA, whatever the column holds.
        cells = [None if str(cell) in ("nan", "NaT", "<NA>") and not isinstance(cell, str) else cell for cell in column]
        return pl.Series(cells, strict=False)
    return pl.Series(column)


def _delimited(path: Path, names: Mapping[str, str]) -> pl.LazyFrame:
    """The header is the first line that has the most of the named columns, under any usual separator."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _TITLE_LINES))
    if not lines:
        raise InputError(f"{path} is empty.")
    wanted = set(map(_plain, names.values()))
    readings = (
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    )
    number, separator, header = max(readings, key=lambda it: (len(wanted & set(map(_plain, it[2]))), len(it[2]) > 1))
    positions = _positions(header, names) | {OVERFLOW: len(header)}
    frame = pl.scan_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=number + 1,
        eol_char=lines[number][-1] if lines[number].endswith("\r") else "\n",
        schema={str(at): pl.String for at in range(len(header) + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )
    return frame.select(**{role: str(at) for role, at in positions.items()}).with_row_index(ROW, number + 2)


def _json_lines(path: Path, names: Mapping[str, str]) -> pl.LazyFrame:
    keys: dict[str, None] = {}
    missing = set(map(_plain, names.values()))
    for found in _json_keys(path):  # a rare reward's key may first appear far down
        if new := [key for key in found if key not in keys]:
            keys |= dict.fromkeys(new)
            if not (missing := missing - set(map(_plain, new))):
                break
    if not keys:
        raise InputError(f"{path} is empty.")
    columns = {role: list(keys)[at] for role, at in _positions(keys, names).items()}
    schema = {key: pl.List(pl.String) if role == "eligible" else pl.String() for role, key in columns.items()}
    frame = pl.scan_ndjson(path, schema=schema)
    return frame.select(**{role: pl.nth(list(schema).index(key)) for role, key in columns.items()}).with_row_index(
        ROW, 1
    )


def _json_keys(path: Path) -> Iterator[Collection[str]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                yield orjson.loads(line.strip() or "{}").keys()
            except (orjson.JSONDecodeError, AttributeError) as error:
                rest = line.strip()[getattr(error, "pos", 0) :][:20]
                raise InputError(f"Row {number} of {path} is not one JSON object: look at {rest!r}.") from None


def _positions(header: Iterable[str], names: Mapping[str, str]) -> dict[str, int]:
    columns, positions = list(header), {}
    for role, name in names.items():
        found = [at for at, column in enumerate(columns) if column == name]
        found = found or [at for at, column in enumerate(columns) if _plain(column) == _plain(name)]
        if not found:
            raise MissingColumnError(f"There is no column {name!r}. The log has: {', '.join(columns)[:500]}.")
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        positions[role] = found[0]
    return positions


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


class MissingColumnError(InputError):
    pass
