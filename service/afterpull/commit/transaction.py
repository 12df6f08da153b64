"""A worker's only way of writing to an experiment: read, decide, and commit if nothing that was read has changed."""

import itertools
import secrets
import time

from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.head import HEAD_CELLS, Head
from ..store.interface import ABSENT, COMMITS, HEAD, SERVER, Cells, Change, Wanted
from ..store.keys import EXPERIMENT, REINDEXING, REVISION, TOTALS, WRITER
from .cache import Cache, Freshness
from .clock import Clock
from .space import Space


class StaleError(Exception):
    """Another worker changed something that this step relied on. The step starts again."""


class Transaction:
    """Guarantees that a commit applies once or not at all, and only under the head that its step saw.

    Each commit replaces this writer's cell and expects its last value. So a commit that is sent twice applies
    once, and the cell tells afterwards whether one whose reply was lost did apply. One task uses it at a time.

    A step starts again if the master has changed since it began, as the new one may lack what the step has read.
    """

    def __init__(self, space: Space, clock: Clock) -> None:
        self.space = space
        self.clock = clock
        self.cache = Cache()
        self._name = secrets.token_hex(8).encode()
        self.writer = WRITER + self._name.decode()
        self._signed = itertools.count()

    @property
    def head(self) -> Head:
        return self.cache.head

    @property
    def experiment(self) -> Experiment | None:
        return self.cache.head.experiment

    def may_start_from_cache(self) -> bool:
        """A pause is never taken from memory: it may be over, and a refusal has no commit that would find that out."""
        return not self.head.is_paused(self.clock.now_ms()) and (self.cache.is_usable or self.cache.presume())

    async def refresh(self) -> None:
        """Bring the cache up to now. A lone worker is spared fetching totals that it already knows."""
        cache, started = self.cache, time.monotonic()
        if cache.freshness is Freshness.EXACT and self.experiment:
            stored = Head((await self.space.read({HEAD: [REVISION, SERVER, COMMITS]}))[HEAD])
            if self.head.is_revision_of(stored.cells) and stored.commits == cache.commits:
                cache.confirm(stored.commits, started)
                return
        await self._load({})

    async def read_with_totals(self, wanted: Wanted) -> dict[str, Cells]:
        """Read cells, and bring the cache up to the same instant."""
        before = self.head
        found = await self._load(wanted)
        if not before.is_revision_of(self.head.cells):
            raise StaleError
        return found

    async def read(self, wanted: Wanted) -> dict[str, Cells]:
        found = await self.space.read({**wanted, HEAD: [REVISION, SERVER]})
        if not self.head.is_revision_of(found[HEAD]):
            raise StaleError
        return found

    async def confirm(self) -> None:
        """In place of a commit, for an answer that rests only on reads: they may show what no replica has yet."""
        if not await self.space.confirm(self.head.server):
            raise StaleError

    async def commit(self, change: Change) -> None:
        if self.head.is_paused(self.clock.now_ms()):
            raise Problem("unavailable", "A backup or a restore has paused this experiment. Try again shortly.")
        await self.commit_while_paused(change)

    async def commit_while_paused(self, change: Change) -> None:
        """For the holder of the pause."""
        cache, token = self.cache, self._sign(change)
        started, seen, fetch = time.monotonic(), cache.commits, TOTALS if cache.wants_totals else None
        change.only_if_seen = cache.is_presumed
        cache.forget()
        if reply := await self.space.commit(change, seen, fetch):
            cache.apply(_after(cache.head.cells, change), change, seen, reply, started)
            return
        while True:
            await self._load({})
            if self.head.cells.get(self.writer) != token:
                raise StaleError
            if await self.space.confirm(self.head.server):
                return

    def _sign(self, change: Change) -> bytes:
        change.server = self.head.server
        expected, cells = change.expect[HEAD], self.cache.head.cells
        for cell in (REVISION, self.writer):
            expected[cell] = cells.get(cell, ABSENT)
        token = b"%d:%s.%d" % (self.clock.now_ms(), self._name, next(self._signed))
        is_revision = HEAD in change.put or not {EXPERIMENT, REINDEXING}.isdisjoint(change.remove.get(HEAD, ()))
        if HEAD not in change.drop:
            change.put[HEAD] |= {self.writer: token} | ({REVISION: token} if is_revision else {})
            change.add[HEAD][COMMITS] = 1
        return token

    async def _load(self, wanted: Wanted) -> dict[str, Cells]:
        started = time.monotonic()
        self.cache.forget()
        found = await self.space.read({**wanted, HEAD: [*HEAD_CELLS, self.writer], TOTALS: None})
        self.cache.load(found[HEAD], found[TOTALS], started)
        return found


def _after(head: Cells, change: Change) -> Cells:
    head = {cell: it for cell, it in head.items() if cell == SERVER} if HEAD in change.drop else head
    head = head | change.put[HEAD]
    for cell in change.remove.get(HEAD, ()):
        head.pop(cell, None)
    return head


def written_at_ms(token: bytes) -> int:
    """When a writer's cell was last replaced."""
    return int(token.partition(b":")[0])
