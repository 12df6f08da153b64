"""What a worker remembers of one experiment, and how far that can be relied on."""

import math
import time
from enum import Enum, auto
from typing import Any

from afterpull_policies.decide.registry import POLICIES

from ..store.head import Head
from ..store.interface import Cells, Change, Committed
from ..store.keys import TOTALS
from ..store.sums import NO_COUNTS, TotalsTable

MAX_LAG = 0.1  # seconds by which a decision may miss other workers' writes
_REFRESH_INTERVAL_PER_COLUMN = 0.0001  # seconds between fetches of the totals, whose cost grows with the arms
_NO_COUNT = -1
_ALONE_AFTER = 60.0  # seconds without a commit by another writer


class Freshness(Enum):
    UNKNOWN = auto()  # nothing has been read, or a commit's fate is in doubt: read before anything else
    BEHIND = auto()  # the head is right, but the totals lack some commits of other workers
    EXACT = auto()  # both were right when the store had counted `commits`


class Cache:
    """The head and the totals, never older than `MAX_LAG` plus the refresh interval when a step starts.

    `load` makes it EXACT. `forget` makes it UNKNOWN, as it is while a commit is in flight. `apply` then makes it
    EXACT if the reply brought the totals or no other worker had written, and otherwise BEHIND.

    An older one may be *presumed* right instead of being read again. The commit then fails if anyone else has written.
    """

    def __init__(self) -> None:
        self.head = Head()
        self.counts = NO_COUNTS
        self.is_presumed = False
        self.freshness = Freshness.UNKNOWN
        self._commits = _NO_COUNT
        self._exact_at, self._met_other_at = 0.0, -math.inf
        self._totals: TotalsTable | None = None
        self._unparsed: dict[str, Any] = {}  # what `_totals` lacks

    @property
    def totals(self) -> TotalsTable:
        """Few decisions need more than the `counts`, so they are parsed only when they are asked for."""
        self._totals = self._totals or TotalsTable(self._columns, {})
        self._totals.add(self._unparsed)
        self._unparsed = {}
        return self._totals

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

    def presume(self) -> bool:
        """If that is likely to hold. A sweep would lose the pulls of a step that has to start again."""
        experiment = self.head.experiment
        self.is_presumed = (
            self.freshness is Freshness.EXACT
            and time.monotonic() - self._met_other_at > _ALONE_AFTER
            and experiment is not None
            and not POLICIES[experiment.definition.policy].sweeps
        )
        return self.is_presumed

    def load(self, head: Cells, totals: Cells, as_of: float) -> None:
        self.head = self.head.holding(head)
        if self._commits not in (_NO_COUNT, self.head.commits):
            self._met_other_at = as_of
        self._load_totals(totals)
        self.confirm(self.head.commits, as_of)

    def confirm(self, commits: int, as_of: float) -> None:
        self.freshness, self._commits, self._exact_at = Freshness.EXACT, commits, as_of
        self.is_presumed = False

    def forget(self) -> None:
        self.freshness, self.is_presumed = Freshness.UNKNOWN, False

    def apply(self, head: Cells, change: Change, seen: int, reply: Committed, as_of: float) -> None:
        """Follow a commit that this worker made when it had `seen` that many."""
        before, self.head = self.head, self.head.holding(head)
        if reply.commits_before != seen:
            self._met_other_at = as_of
        if self.head.experiment is None or self.head.experiment is not before.experiment:
            self._commits = reply.commits_before + 1
            return
        if reply.fetched is None:
            added, unparsed = change.add[TOTALS], self._unparsed
            self.counts = self.counts.plus(added, self.head.experiment)
            for cell, amount in added.items():
                unparsed[cell] = float(unparsed.get(cell, 0)) + amount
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
        experiment = self.head.experiment
        self._totals, self._unparsed = None, dict(cells) if experiment else {}
        self.counts = NO_COUNTS.plus(cells, experiment) if experiment else NO_COUNTS
