"""What a worker remembers of one experiment, and how far that can be relied on."""

import time
from enum import Enum, auto

from ..store.head import Head
from ..store.interface import Cells, Change, Committed
from ..store.keys import TOTALS
from ..store.sums import TotalsTable

MAX_LAG = 0.1  # seconds by which a decision may miss other workers' writes
_REFRESH_INTERVAL_PER_COLUMN = 0.0001  # seconds between fetches of the totals, whose cost grows with the arms
_NO_COUNT = -1


class Freshness(Enum):
    UNKNOWN = auto()  # nothing has been read, or a commit's fate is in doubt: read before anything else
    BEHIND = auto()  # the head is right, but the totals lack some commits of other workers
    EXACT = auto()  # both were right when the store had counted `commits`


class Cache:
    """The head and the totals, never older than `MAX_LAG` plus the refresh interval when a step starts.

    `load` makes it EXACT. `forget` makes it UNKNOWN, as it is while a commit is in flight. `apply` then makes it
    EXACT if the reply brought the totals or no other worker had written, and otherwise BEHIND.
    """

    def __init__(self) -> None:
        self.head = Head()
        self.totals = TotalsTable(0, {})
        self.freshness = Freshness.UNKNOWN
        self._commits = _NO_COUNT
        self._exact_at = 0.0

    @property
    def commits(self) -> int:
        """The count of commits that the totals are exact for, or one that no space has."""
        return self._commits if self.freshness is Freshness.EXACT else _NO_COUNT

    @property
    def is_usable(self) -> bool:
        """That an experiment does not exist is never taken from memory: it may have been created just now."""
        if self.freshness is Freshness.UNKNOWN or self.head.experiment is None:
            return False
        return time.monotonic() - self._exact_at <= MAX_LAG + self._refresh_interval

    @property
    def wants_totals(self) -> bool:
        return self.head.experiment is not None and time.monotonic() - self._exact_at >= self._refresh_interval

    def load(self, head: Cells, totals: Cells, as_of: float) -> None:
        self.head = self.head.holding(head)
        self._load_totals(totals)
        self.confirm(self.head.commits, as_of)

    def confirm(self, commits: int, as_of: float) -> None:
        self.freshness, self._commits, self._exact_at = Freshness.EXACT, commits, as_of

    def forget(self) -> None:
        self.freshness = Freshness.UNKNOWN

    def apply(self, head: Cells, change: Change, seen: int, reply: Committed, as_of: float) -> None:
        """Follow a commit that this worker made when it had `seen` that many."""
        before, self.head = self.head, self.head.holding(head)
        if self.head.experiment is None or self.head.experiment is not before.experiment:
            return
        if reply.fetched is None:
            self.totals.add(change.add.get(TOTALS, {}))
        else:
            self._load_totals(reply.fetched)
        if reply.fetched is not None or reply.commits_before == seen:
            self.confirm(reply.commits_before + 1, as_of)
        else:
            self.freshness = Freshness.BEHIND

    @property
    def _columns(self) -> int:
        return len(self.head.experiment.columns) if self.head.experiment else 0

    @property
    def _refresh_interval(self) -> float:
        return _REFRESH_INTERVAL_PER_COLUMN * self._columns

    def _load_totals(self, cells: Cells) -> None:
        self.totals = TotalsTable(self._columns, cells if self._columns else {})
