"""Keeping other writers out of an experiment while it is copied."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..schema.problems import InputError, Problem
from ..store.head import Head
from ..store.interface import COMMITS, HEAD, Change, StoreUnavailableError
from ..store.keys import PAUSE
from .attempt import attempt
from .space import Space
from .transaction import Transaction

_LEASE_MS = 10_000
_RENEW_WITH_LEFT_MS = 8_000


class Pause:
    """A lease. If this process dies it runs out by itself, and if it has run out the next commit says so."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._commits: int | None = None
        self._until_ms = 0

    async def commit(self, change: Change, lease_ms: int = _LEASE_MS) -> None:
        transaction, space = self._transaction, self._transaction.space
        self._until_ms = transaction.clock.now_ms() + lease_ms

        async def work() -> None:
            change.put[HEAD][PAUSE] = b"%d" % (self._until_ms if lease_ms else 0)
            if self._commits is None:
                await transaction.commit(change)
            elif await commit_count(space) == self._commits:
                await transaction.commit_while_paused(change)
            else:
                raise InputError("The pause ran out before the copy was done, because the store stalled. Try again.")

        await attempt(transaction, work)
        self._commits = await commit_count(space) if self._commits is None else self._commits + 1

    async def renew_if_due(self) -> None:
        if self._until_ms - self._transaction.clock.now_ms() < _RENEW_WITH_LEFT_MS:
            await self.commit(Change())


@asynccontextmanager
async def paused(transaction: Transaction) -> AsyncIterator[Pause]:
    pause = Pause(transaction)
    await pause.commit(Change())
    try:
        yield pause
    except BaseException:
        with suppress(InputError, Problem, StoreUnavailableError):
            await pause.commit(Change(), lease_ms=0)
        raise
    await pause.commit(Change(), lease_ms=0)


async def commit_count(space: Space) -> int:
    return Head((await space.read({HEAD: [COMMITS]}))[HEAD]).commits
