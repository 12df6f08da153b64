"""What time does to an experiment: cohorts close, the journal is folded, and idle writers go.

Any worker may do any of it at any moment. Each function is work for `attempt`.
"""

from ..schema.problems import Problem
from ..store import journal
from ..store.experiment import Experiment
from ..store.interface import HEAD, Change
from ..store.keys import COHORT, FENCE, JOURNAL, WRITER, cohort_bucket
from ..store.sums import close_cohort
from .clock import Clock, to_text
from .transaction import Transaction, written_at_ms

_BUCKETS_PER_COMMIT = 100  # small, so that requests never wait long behind upkeep
_CELLS_PER_COMMIT = 20_000
_CELLS_PER_COLUMN = 4  # of a cohort
_IDLE_WRITER_MS = 3_600_000  # far longer than a commit can be in flight
_SKEW_MS = 3_600_000
_FOLD_AFTER_COMMITS = 500
_FOLD_AFTER_ENTRIES = 5_000
_COLUMNS_PER_PATIENCE = 100  # the table grows with the arms, so with this many more it is rewritten half as often
_LEFTOVER_COMMITS = 20


class Closer:
    """Closes an experiment's cohorts as they fall due, and asks the store only when one may have."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._closed_before: tuple[str, int] | None = None

    async def close_due_cohorts(self) -> None:
        transaction = self._transaction
        if experiment := transaction.experiment:
            first_open = first_open_cohort(experiment, transaction.clock)
            if first_open > 0 and self._closed_before != (experiment.etag, first_open):
                await _close_cohorts(transaction, experiment, first_open)
                self._closed_before = (experiment.etag, first_open)


def first_open_cohort(experiment: Experiment, clock: Clock) -> int:
    """The cohorts before it are due to be closed."""
    if not clock.may_expire(experiment.created_ms, experiment.rules.open_for * 1000):
        return 0
    return experiment.rules.first_open_cohort(experiment.age(clock.now_ms()))


async def _close_cohorts(transaction: Transaction, experiment: Experiment, first_open: int) -> None:
    at_once = min(_CELLS_PER_COMMIT // (_CELLS_PER_COLUMN * len(experiment.columns)) + 1, _BUCKETS_PER_COMMIT)
    while due := await transaction.space.buckets(COHORT, cohort_bucket(first_open), at_once):
        await raise_fence(transaction, first_open)
        found = await transaction.read(dict.fromkeys(due))
        change = Change(drop=due)
        for cohort in due:
            change.expect[cohort] = found[cohort]
            close_cohort(change, found[cohort])
        await transaction.commit(change)


def require_fence_in_past(transaction: Transaction, experiment: Experiment) -> None:
    """Closing cannot be undone, and a pull is never dated before the fence."""
    if (closed_ms := experiment.cohort_start_ms(transaction.head.fence)) > transaction.clock.now_ms() + _SKEW_MS:
        raise Problem(
            "unavailable",
            f"A clock that was ahead has closed {experiment.name!r} up to {to_text(closed_ms)}. Until then, its new "
            "pulls are given that time, and none closes. Move its traffic to a new experiment.",
        )


async def raise_fence(transaction: Transaction, first_open: int) -> None:
    """From here on no worker can write to an earlier cohort, so what is read of one is final."""
    if transaction.head.fence < first_open:
        change = Change(even_if_full=True)
        change.put[HEAD][FENCE] = b"%d" % first_open
        await transaction.commit(change)


class Folder:
    """Keeps the journal short, by folding it once this worker has added enough to it."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._commits = self._entries = 0

    def note(self, change: Change) -> None:
        if appended := change.put.get(JOURNAL):
            self._commits += 1
            self._entries += journal.entry_count(appended)

    async def fold_if_due(self, experiment: Experiment) -> None:
        patience = 1 + len(experiment.columns) / _COLUMNS_PER_PATIENCE
        if self._commits >= patience * _FOLD_AFTER_COMMITS or self._entries >= patience * _FOLD_AFTER_ENTRIES:
            await self._fold(experiment)

    async def fold_leftovers(self, experiment: Experiment) -> None:
        """Those of workers that are slow, or gone."""
        if len((await self._transaction.read({JOURNAL: None}))[JOURNAL]) >= _LEFTOVER_COMMITS:
            await self._fold(experiment)

    async def _fold(self, experiment: Experiment) -> None:
        self._commits = self._entries = 0  # should another worker fold first, that will do
        found = await self._transaction.read(journal.WANTED)
        table = journal.read_table(experiment, [found], self._transaction.clock.now_ms())
        await self._transaction.commit(journal.folding(table, found))


async def forget_writers(transaction: Transaction) -> None:
    if not transaction.clock.may_expire(0, _IDLE_WRITER_MS):
        return
    head = (await transaction.space.read({HEAD: None}))[HEAD]
    idle = {
        cell: token
        for cell, token in head.items()
        if cell.startswith(WRITER)
        and cell != transaction.writer
        and transaction.clock.now_ms() - written_at_ms(token) > _IDLE_WRITER_MS
    }
    if idle:
        change = Change(remove={HEAD: list(idle)})
        change.expect[HEAD] |= idle
        await transaction.commit(change)
