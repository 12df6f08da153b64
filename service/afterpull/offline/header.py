"""Finding the header among the first lines of a delimited file."""

import csv
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..schema.problems import InputError
from .columns import is_value, plain

_SEPARATORS = ",;\t|"
_SHOWN_CHARACTERS = 80


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]

    @property
    def is_numbering(self) -> bool:
        """Whether it is 0, 1, 2 and so on, as pandas writes for columns that have no names."""
        filled = list(filter(None, self.names))
        return self.line == 0 and len(filled) > 1 and filled == list(map(str, range(len(filled))))


def find_header(lines: Sequence[str], columns: Collection[str]) -> Header:
    """The first line that has the most of these columns, under any usual separator."""
    wanted = set(map(plain, columns))

    def found_in(header: Header) -> int:
        return len(wanted & set(map(plain, header.names)))

    def best_of(texts: Sequence[str]) -> Header:
        readings = (Header(at, it, _cells(text, it)) for at, text in enumerate(texts) for it in _SEPARATORS)
        return max(readings, key=lambda it: (found_in(it), len(it.names) > 1))

    header, unquoted = best_of(lines), best_of([_cells(line, ",")[0] if line[0] == '"' else "" for line in lines])
    if found_in(unquoted) > found_in(header):
        raise InputError(
            f"Each line is in quotes, as {_shown(lines[unquoted.line])} is, so it reads as one cell. A spreadsheet "
            "saves that if all the text is in its first column: split it into columns there, and save it again."
        )
    if _is_row(header, lines) and not header.is_numbering:
        raise InputError(
            f"The header seems to be missing: line {header.line + 1}, {_shown(lines[header.line])}, is like the rows "
            "below it. Add a first line that names the columns, and give those names to --arm and the other flags."
        )
    return header


def _is_row(header: Header, lines: Sequence[str]) -> bool:
    """Whether it has a number, and no name that is its own: each other cell comes again in its column."""
    below = {cell for line in lines[header.line + 1 :] for cell in enumerate(_cells(line, header.separator))}
    own_names = [name for at, name in enumerate(header.names) if name and not (is_value(name) or (at, name) in below)]
    return any(map(is_value, header.names)) and not own_names


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _shown(line: str) -> str:
    return repr(line.strip()[:_SHOWN_CHARACTERS])
