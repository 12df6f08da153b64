"""One worker's view of one experiment, and its only way of writing to it."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..schema.problems import Problem
from ..storage.experiment import Experiment, StoredState
from ..storage.keys import EXPERIMENT, FENCE, HOLD, REVISION, STATE, TOTALS, WRITER
from ..storage.store import ABSENT, COMMITS, HEAD, Cells, Change, Store, StoreUnavailableError, Wanted
from ..storage.tallies import Tallies
from .clock import Clock

Result = TypeVar("Result")

MAX_LAG = 0.1  # seconds by which a decision may miss other workers' writes
_REST_PER_SLOT = 0.0001  # seconds between fetches of the totals, whose cost grows with the arms
_RETRY_PAUSES = (0.0, 0.02, 0.2)


class StaleError(Exception):
    """Another worker changed something that this step relied on. The step starts again."""


class View:
    """Used by one task at a time.

    Each commit replaces this writer's cell and expects its last value. So a commit that is sent twice
    applies once, and the cell tells afterwards whether one whose reply was lost did apply.
    """

    def __init__(
        self, store: Store, space: str, clock: Clock, on_store_error: Callable[[], None] = lambda: None
    ) -> None:
        self.store = store
        self.space = space
        self.clock = clock
        self.tallies: Tallies | None = None
        self.state = StoredState()
        self.fence = 0
        self.writer = WRITER + secrets.token_hex(8)
        self._on_store_error = on_store_error
        self._head: Cells = {}
        self._commits = -1  # the count that the totals are exact for, or -1
        self._exact_at = 0.0
        self._trusted = False

    @property
    def experiment(self) -> Experiment | None:
        return self.tallies.experiment if self.tallies else None

    @property
    def is_vacant(self) -> bool:
        """Nothing is stored here, not even the remains of a deleted experiment."""
        return REVISION not in self._head

    @property
    def is_held(self) -> bool:
        return int(self._head.get(HOLD, 0)) > self.clock.now_ms()

    async def attempt(self, step: Callable[[], Awaitable[Result]], *, fresh: bool = False) -> Result:
        """Run a step that reads and commits, again from the start whenever it finds the view stale."""
        while True:
            rest = _REST_PER_SLOT * len(self.experiment.slots) if self.experiment else -MAX_LAG
            if fresh or not self._trusted or time.monotonic() - self._exact_at > MAX_LAG + rest:
                await self.read({})
            try:
                return await step()
            except StaleError:
                self._trusted = False
            except BaseException:
                self._trusted = False
                raise

    async def read(self, wanted: Wanted) -> dict[str, Cells]:
        """Read cells, and bring the view up to the same instant."""
        if self._trusted and self.tallies and (found := await self._read_if_unchanged(wanted)) is not None:
            return found
        started = time.monotonic()
        head = [REVISION, COMMITS, EXPERIMENT, STATE, FENCE, HOLD, self.writer]
        found = await self.call(lambda: self.store.read(self.space, {**wanted, HEAD: head, TOTALS: None}))
        revision = self._head.get(REVISION)
        self._adopt(found[HEAD])
        if self.tallies:
            self.tallies.load_totals(found[TOTALS])
        self._commits, self._exact_at, self._trusted = int(float(self._head.get(COMMITS, 0))), started, True
        if wanted and self._head.get(REVISION) != revision:
            raise StaleError
        return found

    async def peek(self, wanted: Wanted) -> dict[str, Cells]:
        """Read cells without the totals."""
        found = await self.call(lambda: self.store.read(self.space, {**wanted, HEAD: [REVISION]}))
        if found[HEAD].get(REVISION) != self._head.get(REVISION):
            raise StaleError
        return found

    async def buckets(self, start: str, stop: str, limit: int) -> list[str]:
        return await self.call(lambda: self.store.buckets(self.space, start, stop, limit))

    async def commit(self, change: Change, *, despite_hold: bool = False) -> None:
        if self.is_held and not despite_hold:
            self._trusted = False
            raise Problem("unavailable", "A backup or a restore has paused this experiment. Try again shortly.")
        change.expect[HEAD] |= {cell: self._head.get(cell, ABSENT) for cell in (REVISION, self.writer)}
        token = b"%d:%s" % (self.clock.now_ms(), secrets.token_hex(4).encode())
        revised = HEAD in change.put or EXPERIMENT in change.remove.get(HEAD, ())
        if HEAD not in change.drop:
            change.put[HEAD] |= {self.writer: token} | ({REVISION: token} if revised else {})
            change.add[HEAD][COMMITS] = 1

        started, self._trusted = time.monotonic(), False
        rested = self.tallies and started - self._exact_at >= _REST_PER_SLOT * len(self.tallies.experiment.slots)
        fetch = TOTALS if rested else None
        reply = await self.call(lambda: self.store.commit(self.space, change, self._commits, fetch))
        if reply is None:
            await self.read({})
            if self._head.get(self.writer) != token:
                raise StaleError
            return

        head = {} if HEAD in change.drop else self._head | change.put[HEAD]
        removed = change.remove.get(HEAD, ())
        known = self.tallies
        self._adopt({cell: value for cell, value in head.items() if cell not in removed})
        if self.tallies is None or self.tallies is not known:
            return
        if reply.fetched is None:
            self.tallies.add(change.add.get(TOTALS, {}))
        else:
            self.tallies.load_totals(reply.fetched)
        if reply.fetched is not None or reply.commits_before == self._commits:
            self._commits, self._exact_at = reply.commits_before + 1, started
        else:
            self._commits = -1
        self._trusted = True

    async def call(self, operation: Callable[[], Awaitable[Result]]) -> Result:
        for pause in _RETRY_PAUSES:
            try:
                return await operation()
            except StoreUnavailableError:
                self._on_store_error()
                await asyncio.sleep(pause)
        return await operation()

    async def _read_if_unchanged(self, wanted: Wanted) -> dict[str, Cells] | None:
        """Spares a lone worker from fetching totals that it already knows."""
        if wanted or self._commits < 0:
            return None
        started = time.monotonic()
        found = await self.call(lambda: self.store.read(self.space, {HEAD: [REVISION, COMMITS]}))
        head = found[HEAD]
        if head.get(REVISION) != self._head.get(REVISION) or float(head.get(COMMITS, 0)) != self._commits:
            return None
        self._exact_at = started
        return found

    def _adopt(self, head: Cells) -> None:
        if head.get(EXPERIMENT) != self._head.get(EXPERIMENT):
            stored = head.get(EXPERIMENT)
            self.tallies = Tallies.empty(Experiment.model_validate_json(stored)) if stored else None
        if head.get(STATE) != self._head.get(STATE):
            self.state = StoredState.model_validate_json(head.get(STATE, b"{}"))
        self.fence = int(head.get(FENCE, 0))
        self._head = head
