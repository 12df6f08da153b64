"""Reading an experiment's retained pulls, a bounded number at a time."""

from typing import NamedTuple

from afterpull_policies.arrays import Ints

from ..engine.transaction import Transaction
from ..schema.problems import unknown_experiment
from ..storage.experiment import Experiment
from ..storage.keys import LAST, NEXT, PAGE, PULLS_PER_PAGE, ROSTERS, Address, pages_from
from ..storage.record import Record, decode
from ..storage.roster import decode_roster

CURSOR = r"^[0-9a-f]{27}[A-Za-z0-9_-]{12}$"  # a page, then a record's time and secret
_PAGE_DIGITS = 16
_END_OF_PAGES = PAGE + LAST


class Retained(NamedTuple):
    experiment: Experiment
    records: dict[str, Record]  # by pull id
    rosters: dict[int, Ints]  # the columns of the arms that were live, for each roster in use
    next: str | None
    now_ms: int


async def read_retained(transaction: Transaction, name: str, after: str | None, limit: int) -> Retained:
    """Work for a lane. Pulls come page by page, and in order of time within a page."""
    if (experiment := transaction.experiment) is None:
        raise unknown_experiment(name)
    now_ms = transaction.clock.now_ms()
    oldest_ms = now_ms - experiment.retention_ms
    start = PAGE + after[:_PAGE_DIGITS] if after else pages_from(oldest_ms - experiment.page_span_ms)
    found: list[tuple[str, str, Record]] = []
    pages_at_once = limit // PULLS_PER_PAGE + 20
    while len(found) <= limit and (pages := await transaction.space.buckets(start, _END_OF_PAGES, pages_at_once)):
        cells = await transaction.read(dict.fromkeys(pages))
        for page in pages:
            for secret, data in cells[page].items():
                record = decode(data)
                cursor = f"{page.removeprefix(PAGE)}{record.time_ms:011x}{secret}"
                if record.time_ms >= oldest_ms and cursor > (after or ""):
                    found.append((cursor, Address(transaction.space.name, page, secret).pull_id, record))
        start = pages[-1] + NEXT

    found.sort()
    records = {pull_id: record for _, pull_id, record in found[:limit]}
    stored = await transaction.read({ROSTERS: list({str(record.roster) for record in records.values()})})
    rosters = {int(roster): decode_roster(columns) for roster, columns in stored[ROSTERS].items()}
    return Retained(experiment, records, rosters, found[limit - 1][0] if len(found) > limit else None, now_ms)
