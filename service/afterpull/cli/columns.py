"""The flags that name a log's columns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..schema.problems import InputError

_PLAIN = (
    *("arm", "short", "long", "propensity", "eligible", "candidates", "features"),
    *("delay", "time", "long_time", "slot", "context", "category"),
)
_BY_SIGNAL = ("signal", "signal_time", "signal_delay")


def _column(text: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Columns (an export needs none)")


LogFile = Annotated[Path, Argument(exists=True, dir_okay=False, help="CSV, TSV, JSON or Parquet. Text may be gzipped.")]
Arm = Annotated[str | None, _column("The arm that was shown.")]
Short = Annotated[str | None, _column("The instant reward.")]
Long = Annotated[str | None, _column("The delayed reward.")]
Propensity = Annotated[str | None, _column("The arm's probability. Without it: its share of the log.")]
Eligible = Annotated[str | None, _column("A JSON list of the arms on offer.")]
Candidates = Annotated[str | None, _column("Or a JSON list of candidates, as /select takes it. It may be blank.")]
Features = Annotated[str | None, _column("The shown arm's features as JSON, for rows without candidates.")]
Delay = Annotated[str | None, _column("The long reward's delay: in rows, or seconds with --time.")]
Time = Annotated[str | None, _column("When the arm was shown.")]
LongTime = Annotated[str | None, _column("When the long reward came.")]
Slot = Annotated[str | None, _column("The position in a slate.")]
Context = Annotated[list[str] | None, _column("A feature of the visitor. Repeat it for each.")]
Category = Annotated[list[str] | None, _column("A feature whose numbers are only names, such as a store.")]
Signal = Annotated[list[str] | None, _column("A further signal, such as cart=added. Repeat it for each.", "NAME=COL")]
SignalTime = Annotated[list[str] | None, _column("When that signal, or short, came.", "NAME=COL")]
SignalDelay = Annotated[list[str] | None, _column("Or its delay, as for --delay.", "NAME=COL")]
TimeFormat = Annotated[str | None, Option(help="For ambiguous times: '%d/%m/%Y', days, seconds.")]


def named_in(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """These flags, among a command's arguments. Each list of NAME=COLUMN becomes a mapping."""
    return {it: arguments[it] for it in _PLAIN} | {it: _by_signal(it, arguments[it]) for it in _BY_SIGNAL}


def _by_signal(option: str, pairs: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name, _, column in (pair.partition("=") for pair in pairs or ()):
        if not (name and column) or name in columns:
            raise InputError(
                f"--{option.replace('_', '-')} takes NAME=COLUMN, such as cart=added, once for each signal."
            )
        columns[name] = column
    return columns
