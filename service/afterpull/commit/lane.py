"""Taking turns at one experiment."""

import asyncio

from ..schema.problems import OutdatedError, Problem
from ..store.interface import StoreUnavailableError
from .attempt import Result, Work, attempt
from .failures import problem_of
from .metrics import Metrics
from .transaction import Transaction
from .upgrade import finish_upgrade


class Lane:
    """Gives one piece of work at a time the transaction, on data in the present format, and ends it at the deadline."""

    def __init__(self, transaction: Transaction, deadline: float, metrics: Metrics) -> None:
        self.transaction = transaction
        self.is_outdated = False  # the experiment was last seen in a format that this worker cannot read
        self.is_away = False  # the store failed its latest work
        self._deadline = deadline
        self._metrics = metrics
        self._turn = asyncio.Lock()

    @property
    def is_idle(self) -> bool:
        return not self._turn.locked()

    async def run(self, work: Work[Result], *, fresh: bool = True) -> Result:
        async def on_upgraded_data() -> Result:
            self.is_outdated = False
            await finish_upgrade(self.transaction)
            try:
                return await work()
            except Problem as refusal:
                if refusal.is_final:  # so it must not come from a master that has been replaced
                    await self.transaction.confirm()
                raise

        try:
            async with asyncio.timeout(self._deadline), self._turn:
                result = await attempt(self.transaction, on_upgraded_data, fresh=fresh)
        except OutdatedError:
            self.is_outdated = True
            raise
        except (TimeoutError, StoreUnavailableError) as error:
            self.is_away = True
            raise problem_of(error, self._deadline, self._metrics) from error
        self.is_away = False
        return result

    async def refresh(self) -> None:
        await self.run(_nothing)


async def _nothing() -> None:
    pass
