"""Finding the columns that were asked for in a log's header."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from ..schema.problems import InputError

_LISTED_CHARACTERS = 500
_VALUE = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*|true|false", re.IGNORECASE)


class MissingColumnError(InputError):
    pass


def positions(header: Iterable[str], names: Mapping[str, str]) -> dict[str, int]:
    """By role. Letter case, spaces and the like count only where they tell two columns apart."""
    columns, found_at = list(header), {}
    for role, name in names.items():
        found = [at for at, column in enumerate(columns) if column == name]
        found = found or [at for at, column in enumerate(columns) if plain(column) == plain(name)]
        if not found:
            raise _missing(name, columns)
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {name!r}. Rename all but one.")
        found_at[role] = found[0]
    return found_at


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a boolean, which seldom name a column."""
    return bool(_VALUE.fullmatch(cell.strip()))


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", as_seen(name))


def as_seen(name: str) -> str:
    """Equal for names that differ only in case, spacing, or characters that cannot be seen."""
    visible = (letter for letter in unicodedata.normalize("NFKC", name) if letter.isprintable() or letter.isspace())
    return " ".join("".join(visible).casefold().split())


def _missing(name: str, columns: list[str]) -> MissingColumnError:
    if len(columns) == 1 and re.search(rf"\b{re.escape(name)}\b", columns[0], re.IGNORECASE):
        return MissingColumnError(
            f"The header {columns[0][:_LISTED_CHARACTERS]!r} reads as one column, so its separator is not one "
            "that is known. Save the log with commas, semicolons, tabs or | between its columns."
        )
    listed = ", ".join(map(repr, columns))[:_LISTED_CHARACTERS]
    hint = " Some of those look like values, so the header may be missing." * any(map(is_value, columns))
    return MissingColumnError(f"There is no column {name!r}. The log has: {listed}.{hint}")
