"""Reading an experiment's retained pulls, a bounded number at a time."""

from typing import NamedTuple

from afterpull_policies.arrays import Ints

from ..engine import upkeep
from ..engine.transaction import Transaction
from ..schema import limits
from ..schema.problems import Problem, unknown_experiment
from ..storage import amendments
from ..storage.experiment import Experiment
from ..storage.keys import (
    AMENDMENT_COUNT,
    DROPPED_PAGE,
    EXPORT,
    LAST,
    NEXT,
    PAGE,
    PULLS_PER_PAGE,
    ROSTERS,
    Address,
    pages_from,
)
from ..storage.record import Record, decode
from ..storage.roster import decode_roster
from ..storage.units import decode_place

# A position is a page, then a record's time and secret. A settled cursor has more, in `_SettledCursor`'s order.
CURSOR = r"^([0-9a-f]{27}[A-Za-z0-9_-]{12}|[0-9a-f]{8}\.[0-9a-f]{1,12}\.[0-9a-f]{1,12}\.[0-9A-Za-z_-]{0,39})$"
_PAGE_DIGITS = 16
_PAGES_PER_READ = 20
_PLAIN_ROW_BYTES = 600
_BYTES_PER_STORED_BYTE = 3  # events and contexts grow so much as they are written out


class Retained(NamedTuple):
    experiment: Experiment
    records: list[tuple[str, Record]]  # with their pull ids
    rosters: dict[int, Ints]  # the columns of the arms that were live, for each roster in use
    next: str | None
    now_ms: int


class _SettledCursor(NamedTuple):
    generation: str
    issued_ms: int
    amendments: int  # how many have been passed
    position: str

    @classmethod
    def parse(cls, text: str) -> "_SettledCursor":
        generation, issued_ms, passed, position = text.split(".")
        return cls(generation, int(issued_ms, 16), int(passed, 16), position)

    def __str__(self) -> str:
        return f"{self.generation}.{self.issued_ms:x}.{self.amendments:x}.{self.position}"


class _Rows:
    """Takes records until there are `limit`, or they would be too large written out."""

    def __init__(self, experiment: Experiment, limit: int) -> None:
        self.records: list[tuple[str, Record]] = []
        self._limit = limit
        self._room = limits.EXPORT_PAGE_BYTES
        self._experiment = experiment
        self._name_bytes = sum(len(arm.encode()) + len('"",') for arm in experiment.column_of) / len(
            experiment.column_of
        )

    @property
    def is_full(self) -> bool:
        return len(self.records) >= self._limit or self._room <= 0

    def add(self, address: Address, record: Record, stored_bytes: int) -> None:
        named = int.from_bytes(record.eligible).bit_count() or len(self._experiment.column_of) * bool(
            self._experiment.roster
        )
        self._room -= (
            _PLAIN_ROW_BYTES
            + _BYTES_PER_STORED_BYTE * (stored_bytes - len(record.eligible))
            + round(named * self._name_bytes)
        )
        self.records.append((address.pull_id, record))


async def read_retained(transaction: Transaction, name: str, after: str | None, limit: int, settled: bool) -> Retained:
    """Work for a lane. Pulls come page by page, and in order of time within a page."""
    if (experiment := transaction.experiment) is None:
        raise unknown_experiment(name)
    if after and ("." in after) != settled:
        raise Problem("invalid", f"after: this cursor is from an export with settled={str(not settled).lower()}.")
    now_ms, rows = transaction.clock.now_ms(), _Rows(experiment, limit)
    following: str | None
    if settled:
        following = str(await _read_settled(transaction, experiment, after, rows))
    else:
        oldest_ms = now_ms - experiment.retention_ms
        start = after or _position(pages_from(oldest_ms - experiment.page_span_ms))
        following = await _read_pages(transaction, start, PAGE + LAST, oldest_ms, rows)
    stored = await transaction.read({ROSTERS: list({str(record.roster) for _, record in rows.records})})
    rosters = {int(roster): decode_roster(columns) for roster, columns in stored[ROSTERS].items()}
    return Retained(experiment, rows.records, rosters, following, now_ms)


async def _read_pages(transaction: Transaction, after: str, end: str, oldest_ms: int, rows: _Rows) -> str | None:
    """Returns the position of the last row, if more follow it."""
    start, space = PAGE + after[:_PAGE_DIGITS], transaction.space
    while pages := await space.buckets(start, end, _PAGES_PER_READ):
        cells = await transaction.read(dict.fromkeys(pages))
        for page in pages:
            records = [
                (decode(data), Address(space.name, page, secret), len(data)) for secret, data in cells[page].items()
            ]
            for record, address, size in sorted(records, key=lambda it: (it[0].time_ms, it[1].secret)):
                if record.time_ms >= oldest_ms and (position := _position_of(address, record)) > after:
                    if rows.is_full:
                        return after
                    rows.add(address, record, size)
                    after = position
        start = pages[-1] + NEXT
    return None


async def _read_settled(
    transaction: Transaction, experiment: Experiment, after: str | None, rows: _Rows
) -> _SettledCursor:
    """No pull can join a page behind the fence, and each later change to one is an amendment. So nothing is missed."""
    now_ms = transaction.clock.now_ms()
    await upkeep.raise_fence(transaction, experiment.rules.first_open_cohort(experiment.age(now_ms)))
    marks = (await transaction.read({EXPORT: None}))[EXPORT]
    count, dropped = int(marks.get(AMENDMENT_COUNT, 0)), marks.get(DROPPED_PAGE, b"").decode()
    cursor = _SettledCursor.parse(after) if after else _SettledCursor(experiment.generation, now_ms, count, "")
    if cursor.generation != experiment.generation:
        raise _expired("is from an experiment that has been deleted")
    if now_ms - cursor.issued_ms > experiment.retention_ms or (
        after and dropped and cursor.position < _position(dropped) + LAST
    ):
        raise _expired("is older than the retention, so pulls that follow it have been forgotten")

    passed = await _read_amendments(transaction, cursor, count, rows)
    end_ms = experiment.cohort_start_ms(transaction.head.fence)
    # Format 1 let a page run on into the next cohort.
    end = pages_from(end_ms - experiment.page_span_ms * (end_ms <= experiment.upgraded_ms + experiment.page_span_ms))
    position = await _read_pages(transaction, cursor.position, end, 0, rows)
    return _SettledCursor(
        experiment.generation, now_ms, passed, max(cursor.position, _position(end)) if position is None else position
    )


async def _read_amendments(transaction: Transaction, cursor: _SettledCursor, count: int, rows: _Rows) -> int:
    """Returns how many have now been passed. Those of pulls that lie ahead are not needed."""
    passed = cursor.amendments
    while cells := [amendments.cell_of(number) for number in range(passed, count)[: _PAGES_PER_READ * PULLS_PER_PAGE]]:
        found = await transaction.read(dict.fromkeys(bucket for bucket, _ in cells))
        for bucket, name in cells:
            if rows.is_full:
                return passed
            if name not in found[bucket]:
                raise _expired("is older than the retention, so refunds that follow it have been forgotten")
            _, place, stored = amendments.decode(found[bucket][name])
            address, record = decode_place(transaction.space.name, place), decode(stored)
            if _position_of(address, record) <= cursor.position:
                rows.add(address, record, len(stored))
            passed += 1
    return passed


def _position(page: str) -> str:
    return page.removeprefix(PAGE)


def _position_of(address: Address, record: Record) -> str:
    return f"{_position(address.page)}{record.time_ms:011x}{address.secret}"


def _expired(cause: str) -> Problem:
    return Problem("cursor_expired", f"This cursor {cause}. Start again without it.")
