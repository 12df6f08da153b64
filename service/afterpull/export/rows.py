"""Retained pulls as rows, and rows as files. Each row repeats the terms that `afterpull replay` needs."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Final, Literal, NotRequired, TypeAlias

import orjson
from typing_extensions import TypedDict

from afterpull_policies.evidence.contexts import NO_FEATURES
from afterpull_policies.evidence.outcome import Reward
from afterpull_policies.evidence.rules import Rules, Unreported
from afterpull_policies.evidence.signals import LONG

from ..commit.clock import to_text
from ..store.logged import Logged, decode_logged
from ..store.record import Record
from ..store.roster import eligible_columns
from .reading import Retained

Format: TypeAlias = Literal["csv", "jsonl", "parquet"]
Reason: TypeAlias = Literal["policy", "floor", "holdout", "pin"]

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl", "parquet": "application/vnd.apache.parquet"}
# A spreadsheet leaves a plain word alone. It would run =A1, and turn 007, 1e5, TRUE or Mar-1 into values.
_PLAIN_WORD = re.compile(r"(?!(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)[^\W\d]", re.I)
TEXT_MARK = "'"
SIGNAL_TERMS = ("max", "value", "at_most", "at_least")
# Their keys differ from row to row, so Parquet has their JSON.
_OBJECTS: Final = ("context", "signals", "signal_terms", "features", "candidates")


class Event(TypedDict):
    event_id: str
    reward: float
    occurred_at: str
    posted_at: str
    revision: NotRequired[int]  # if above 0


class Posted(TypedDict):
    reward: float
    occurred_at: str
    posted_at: str
    events: NotRequired[list[Event]]


class Row(TypedDict):
    pull_id: str
    time: str
    arm: str
    propensity: float
    eligible: list[str] | None
    holdout: bool
    void: bool
    short: float | None
    short_occurred_at: str | None
    short_posted_at: str | None
    long: float | None
    long_occurred_at: str | None
    long_posted_at: str | None
    long_events: list[Event] | None
    kappa: float
    short_max: float
    long_max: float
    open_seconds: float
    unreported: Unreported
    exported_at: str
    context: dict[str, Any] | None
    slate_id: str | None
    slot: int | None
    unit_hash: str | None
    pinned: bool
    signals: dict[str, Posted] | None
    signal_terms: dict[str, dict[str, float | None]] | None  # of those that it had at the time of the pull
    catalog: bool
    features: dict[str, Any] | None
    candidates: list[Logged] | None
    reason: Reason


class RowPage(TypedDict):
    pulls: list[Row]
    next: str | None


def rows_of(retained: Retained) -> list[Row]:
    experiment, exported_at = retained.experiment, to_text(retained.now_ms)
    rules = experiment.rules
    terms = [(it.name, {field: getattr(it, field) for field in SIGNAL_TERMS}) for it in rules.signals]
    rows: list[Row] = []
    for pull_id, record in retained.records:
        short, long = record.outcome.short, record.outcome.of(LONG)
        short_times, long_times = _times(record, short), _times(record, long[-1] if long else None)
        rows.append(
            {
                "pull_id": pull_id,
                "time": to_text(record.time_ms),
                "arm": record.arm_among(experiment.columns),
                "propensity": record.propensity,
                "eligible": _eligible(record, retained),
                "holdout": record.holdout,
                "void": record.outcome.void,
                "short": short.amount if short else None,
                "short_occurred_at": short_times[0],
                "short_posted_at": short_times[1],
                "long": record.outcome.amount(LONG) if long else None,
                "long_occurred_at": long_times[0],
                "long_posted_at": long_times[1],
                "long_events": [_event(record, reward) for reward in long if reward.event_id] or None,
                "kappa": rules.kappa,
                "short_max": rules.short_max,
                "long_max": rules.long_max,
                "open_seconds": rules.open_for,
                "unreported": rules.unreported,
                "exported_at": exported_at,
                "context": orjson.loads(record.context or NO_FEATURES) or None,
                "slate_id": record.slate[1:].hex() or None,
                "slot": record.slot,
                "unit_hash": record.unit.hex() or None,
                "pinned": (reason := _reason(record)) == "pin",
                "signals": _signals(record, rules) or None,
                "signal_terms": dict(terms[: record.signals]) or None,
                "catalog": experiment.definition.catalog,
                "features": orjson.loads(record.features or NO_FEATURES) or None,
                "candidates": decode_logged(record.candidates) if record.candidates else None,
                "reason": reason,
            }
        )
    return rows


def write_rows(pages: Iterable[list[Row]], file_format: Format, out: IO[bytes]) -> None:
    """Holds one page in memory at a time."""
    if file_format == "parquet":
        _write_parquet(pages, out)
    elif file_format == "jsonl":
        out.writelines(orjson.dumps(row) + b"\n" for page in pages for row in page)
    else:
        # The byte order mark tells a spreadsheet that names are UTF-8.
        text = TextIOWrapper(out, "utf-8-sig", newline="")
        writer = csv.writer(text)
        writer.writerow(Row.__annotations__)
        writer.writerows(_csv_cells(row) for page in pages for row in page)
        text.detach()


def as_cell_text(name: str) -> str:
    return name if _PLAIN_WORD.match(name) else TEXT_MARK + name


def _reason(record: Record) -> Reason:
    if record.holdout:
        return "holdout"
    return "pin" if record.pinned and not record.slot else "floor" if record.by_floor else "policy"


def _signals(record: Record, rules: Rules) -> dict[str, Posted]:
    """The times are those of each one's last event."""
    found: dict[str, Posted] = {}
    for signal, terms in rules.further.items():
        if rewards := record.outcome.of(signal):
            occurred, posted = (_after(record, it) for it in (rewards[-1].occurred, rewards[-1].posted))
            found[terms.name] = {"reward": record.outcome.amount(signal), "occurred_at": occurred, "posted_at": posted}
            if rewards[0].event_id:
                found[terms.name]["events"] = [_event(record, reward) for reward in rewards]
    return found


def _times(record: Record, reward: Reward | None) -> tuple[str | None, str | None]:
    return (_after(record, reward.occurred), _after(record, reward.posted)) if reward else (None, None)


def _after(record: Record, seconds: float) -> str:
    return to_text(record.time_ms + round(seconds * 1000))


def _event(record: Record, reward: Reward) -> Event:
    event: Event = {
        "event_id": str(reward.event_id),
        "reward": reward.amount,
        "occurred_at": _after(record, reward.occurred),
        "posted_at": _after(record, reward.posted),
    }
    return {**event, "revision": reward.revision} if reward.revision else event


def _eligible(record: Record, retained: Retained) -> list[str] | None:
    """None if the pull could have gone to any arm that the experiment has ever had."""
    experiment, roster = retained.experiment, retained.rosters[record.roster]
    if not record.eligible and len(roster) == len(experiment.column_of):
        return None
    return [str(experiment.columns[column]) for column in eligible_columns(record.eligible, roster).tolist()]


def _csv_cells(row: Row) -> Iterator[object]:
    for column, value in row.items():
        if column in ("arm", "slate_id", "unit_hash") and value:
            yield as_cell_text(str(value))
        else:
            yield orjson.dumps(value).decode() if isinstance(value, list | dict | bool) else value


def _write_parquet(pages: Iterable[list[Row]], out: IO[bytes]) -> None:
    import polars as pl  # here, so that a service that is never asked for Parquet does not hold it in memory

    event = pl.Struct({"event_id": str, "reward": float, "occurred_at": str, "posted_at": str, "revision": int})  # type: ignore[dict-item]
    times = [column for column in Row.__annotations__ if column == "time" or column.endswith("_at")]
    schema: dict[str, Any] = dict.fromkeys(Row.__annotations__, pl.Float64)
    schema |= dict.fromkeys(
        ["pull_id", "arm", "unreported", "reason", *_OBJECTS, "slate_id", "unit_hash", *times], pl.String
    )
    schema |= dict.fromkeys(["holdout", "void", "pinned", "catalog"], pl.Boolean)
    schema |= {"slot": pl.Int64, "eligible": pl.List(pl.String), "long_events": pl.List(event)}
    typed = pl.col(times).str.to_datetime("%+", time_unit="ms", time_zone="UTC")
    with TemporaryDirectory() as folder:
        parts = []
        for number, page in enumerate(pages):
            parts.append(Path(folder, f"{number}.parquet"))
            rows = [{**row, **{it: orjson.dumps(row[it]).decode() for it in _OBJECTS if row[it]}} for row in page]
            pl.DataFrame(rows, schema).with_columns(typed).write_parquet(parts[-1])
        pl.scan_parquet(parts, glob=False).sink_parquet(out, row_group_size=50_000)
