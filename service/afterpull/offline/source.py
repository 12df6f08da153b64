"""Opening a log, whatever holds it, as a lazy table of the columns that were asked for."""

import csv
import glob
import gzip
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

import orjson
import polars as pl

from ..schema.problems import InputError
from .columns import plain, positions
from .frames import frame_of
from .header import find_header

ROW = "row"
OVERFLOW = "overflow"  # a cell beyond the header's last column
JSON_ROLES = ("context", "features", "candidates", "signals", "signal_terms")
FEATURE, CATEGORY = "feature:", "category:"  # the starts of roles. Each is followed by a column's name
_TITLE_LINES = 50
_PEEKED_CHARACTERS = 4_096
_FORMATS = "Save it as CSV in UTF-8, JSON Lines or Parquet."
_UNREAD = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers"), "a workbook"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), "an archive, and only gzip is unpacked"),
}


@dataclass(frozen=True)
class Table:
    """Columns are named by their role. `row` numbers rows as the user's own tool shows them."""

    frame: pl.LazyFrame
    names: Mapping[str, str]  # each role's column, as the user named it
    has_types: bool = True  # false in a delimited file, where a number and its digits as text look the same
    notes: Sequence[str] = ()

    def fault(self, row: int, role: str, cause: str) -> InputError:
        cell = self.frame.filter(pl.col(ROW) == row).select(role).collect(engine="streaming").item()
        shown = "the blank cell" if cell is None or not str(cell).strip() else repr(str(cell)[:80])
        where = f", column {self.names[role]!r}" if role in self.names else ""
        return InputError(f"Row {row}{where}: {shown} {cause}.")


def is_feature(role: str) -> bool:
    return role.startswith((FEATURE, CATEGORY))


@contextmanager
def opened(log: Any, names: Mapping[str, str]) -> Iterator[Table]:
    path, is_json_lines = Path(log) if isinstance(log, str | PathLike) else None, False
    try:
        if path is None:
            table = _in_memory(log, names)
        elif (ending := _ending(path)) in _UNREAD:
            raise InputError(f"{path} is {_UNREAD[ending]}. {_FORMATS}")
        elif ending in (".parquet", ".pq"):
            table = _in_memory(pl.scan_parquet(path.absolute(), glob=False), names)
        elif (start := "" if ending in (".csv", ".tsv") else _start(path)).startswith(("[{", "[]")):
            table = _in_memory(_json_array(path), names)
        elif is_json_lines := start.startswith('{"') or ending in (".jsonl", ".ndjson", ".json"):
            table = _json_lines(path, names)
        else:
            table = _delimited(path, names)
        yield table
    except UnicodeDecodeError:
        raise InputError(f"{path or 'The log'} is not UTF-8 text. {_FORMATS}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {path}: {error}.") from None
    except (pl.exceptions.PolarsError, csv.Error) as error:
        if path and is_json_lines:
            deque(_json_objects(path), maxlen=0)  # raises at the line that is not JSON
        if "extra_columns" in str(error):
            raise InputError(
                f"A row of {path} has more cells than its header. Quote those that hold a separator."
            ) from None
        raise InputError(f"Cannot read {path or 'the log'}: {str(error).splitlines()[0]}") from None


def _in_memory(log: Any, names: Mapping[str, str]) -> Table:
    return Table(frame_of(log, names).with_row_index(ROW, 1), names)


def _ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text(path: Path) -> IO[str]:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="")


def _start(path: Path) -> str:
    with _text(path) as file:
        return "".join(file.read(_PEEKED_CHARACTERS).split())


def _json_array(path: Path) -> Any:
    with _text(path) as file:
        try:
            return orjson.loads(text := file.read())
        except orjson.JSONDecodeError as error:
            raise _not_json(f"Line {error.lineno} of {path} is not part of a JSON array", text[error.pos :]) from None


def _not_json(where: str, rest: str) -> InputError:
    if rest.startswith(("NaN", "Infinity", "-Infinity")):
        return InputError(f"{where}: JSON has no NaN or Infinity. Write null for a blank, as pandas' to_json does.")
    return InputError(f"{where}: look at {rest[:20]!r}.")


def _delimited(path: Path, names: Mapping[str, str]) -> Table:
    with _text(path) as file:
        lines = list(islice(file, _TITLE_LINES))
    if not lines:
        raise InputError(f"{path} is empty.")
    header = find_header(lines, names.values())
    found_at = positions(header.names, names) | {OVERFLOW: len(header.names)}
    frame = pl.scan_csv(
        path.absolute(),
        has_header=False,
        separator=header.separator,
        skip_lines=header.line + 1,
        eol_char="\r" if lines[header.line].endswith("\r") else "\n",
        schema={str(at): pl.String for at in range(len(header.names) + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        comment_prefix="```",  # the end of a table that was pasted from a chat, or it would pass for an arm
        glob=False,
    )
    frame = frame.select(**{role: str(at) for role, at in found_at.items()}).with_row_index(ROW, header.line + 2)
    note = f"The first line, {lines[0].strip()!r}, is taken for the header. If it is a row, add a header above it."
    return Table(frame, names, has_types=False, notes=[note] * header.is_numbering)


def _json_lines(path: Path, names: Mapping[str, str]) -> Table:
    keys: dict[str, None] = {}
    missing = set(map(plain, names.values()))
    for found in _json_objects(path):  # a rare reward's key may first appear far down
        if new := [key for key in found if key not in keys]:
            keys |= dict.fromkeys(new)
            if not (missing := missing - set(map(plain, new))):
                break
    if not keys:
        raise InputError(f"{path} is empty.")
    columns = {role: list(keys)[at] for role, at in positions(keys, names).items()}
    schema = {key: pl.List(pl.String) if role == "eligible" else pl.String() for role, key in columns.items()}
    frame = pl.scan_ndjson(glob.escape(str(path.absolute())), schema=schema)
    frame = frame.select(**{role: pl.nth(list(schema).index(key)) for role, key in columns.items()})
    if nested := {role: key for role, key in columns.items() if role in JSON_ROLES}:
        frame = pl.concat([frame.drop(nested), _as_written(path, nested)], how="horizontal")
    if features := {role: key for role, key in columns.items() if is_feature(role)}:  # these keep their types
        rows = [{role: row.get(key) for role, key in features.items()} for row in _json_objects(path)]
        frame = pl.concat([frame.drop(features), frame_of(rows, {role: role for role in features})], how="horizontal")
    return Table(frame.with_row_index(ROW, 1), names)


def _as_written(path: Path, keys: Mapping[str, str]) -> pl.LazyFrame:
    """`scan_ndjson` would give these values as text too, but with their backslashes and line breaks unescaped."""
    whole_lines: dict[str, Any] = {"has_header": False, "separator": "\0", "quote_char": None}
    lines = pl.scan_csv(path.absolute(), schema={"line": pl.String}, glob=False, **whole_lines)
    values = {
        role: pl.col("line").str.json_path_match(f"$[{orjson.dumps(key).decode()}]") for role, key in keys.items()
    }
    return lines.filter(pl.col("line").str.contains(r"\S")).select(**values)


def _json_objects(path: Path) -> Iterator[dict[str, Any]]:
    with _text(path) as file:
        for number, line in enumerate(file, 1):
            if line.endswith("\r"):
                raise InputError(f"The lines of {path} end in CR alone. Save it with LF or CRLF line endings.")
            if not line.strip():
                continue
            try:
                yield {**orjson.loads(line.strip())}
            except (orjson.JSONDecodeError, TypeError) as error:
                rest = line.strip()[getattr(error, "pos", 0) :]
                raise _not_json(f"Row {number} of {path} is not one JSON object", rest) from None
