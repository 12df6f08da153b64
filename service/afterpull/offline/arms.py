"""From a log's columns of names to numbered arms and their eligible subsets."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import orjson
import polars as pl

from afterpull_policies.arrays import Ints

from ..export.rows import TEXT_MARK
from ..schema import limits
from ..schema.problems import InputError
from .candidates import is_catalog
from .columns import as_seen
from .source import OVERFLOW, ROW, Table

UNIT_SEPARATOR = "\x1f"  # no arm's name has one
# The Cyrillic and Greek letters that are drawn like Latin ones.
_AS_LATIN = str.maketrans("\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0456\u03bf", "aeopcxyio")


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(as_seen(name).translate(_AS_LATIN).rstrip("."), []).append(name)
    return [group for group in alike.values() if len(group) > 1]


def _in_natural_order(names: Iterable[str]) -> list[str]:
    """So that 2 comes before 10."""

    def key(name: str) -> tuple[list[tuple[int, str]], str]:
        parts = re.split(r"0*([0-9]+)", name)
        return [(len(part) * (at % 2), part) for at, part in enumerate(parts)], name

    return sorted(names, key=key)


def arms_of(
    frame: pl.DataFrame, table: Table, *, any_number: bool
) -> tuple[list[str], Ints, Sequence[list[int] | None], Ints | None]:
    if not (any_number or is_catalog(frame)) and (count := frame["arm"].n_unique()) > limits.ARMS_EVER:
        raise InputError(
            f"Column {table.names['arm']!r} has {count} different arms; without --candidates, "
            f"the limit is {limits.ARMS_EVER}."
        )
    written, codes = _codes(frame["arm"])
    from_spreadsheet = OVERFLOW in frame.columns
    logged = [str(name).removeprefix(TEXT_MARK) if from_spreadsheet else str(name) for name in written]
    texts, subset = _codes(frame["eligible"]) if "eligible" in frame.columns else ([None], None)
    lists = [_listed(text) for text in texts]
    names = _in_natural_order({*logged, *(name for listed in lists for name in listed or ())})
    position = {name: at for at, name in enumerate(names)}
    arm = np.array([position[name] for name in logged])[codes]
    if subset is None or not any(texts):
        return names, arm, (), None

    subsets = [None if listed is None else [position[name] for name in listed] for listed in lists]
    pairs, first_rows = np.unique(subset * len(names) + arm, return_index=True)
    for pair, at in zip(pairs.tolist(), first_rows.tolist(), strict=True):
        if (offered := subsets[pair // len(names)]) is not None and pair % len(names) not in offered:
            raise table.fault(frame[ROW][at], "eligible", "is not a JSON list of names that includes the row's arm")
    return names, arm, subsets, subset


def _codes(column: pl.Series) -> tuple[list[str | None], Ints]:
    """The column's distinct values, and each row's position among them."""
    distinct = column.unique()
    keys = distinct.to_physical().cast(pl.Int64).fill_null(-1).to_numpy() + 1
    position = np.zeros(keys.max() + 1, dtype=np.int64)
    position[keys] = np.arange(len(keys))
    return distinct.to_list(), position[column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy() + 1]


def _listed(text: str | None) -> list[str] | None:
    if text is None or text.startswith(UNIT_SEPARATOR):
        return text.split(UNIT_SEPARATOR)[1:] if text else None
    try:
        names = orjson.loads(text)
    except orjson.JSONDecodeError:
        return []
    return [str(name) for name in names] if isinstance(names, list) else []
