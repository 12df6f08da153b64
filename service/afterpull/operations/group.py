"""What the requests of one group commit share."""

from ..engine.draft import Draft
from ..engine.transaction import Transaction
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.record import Record, decode, encode
from .bookkeeping import Bookkeeper


class Group:
    """One instant, one definition and one draft. A record that is changed through it is counted in the same commit."""

    def __init__(self, transaction: Transaction, experiment: Experiment) -> None:
        self.transaction = transaction
        self.experiment = experiment
        self.fence = transaction.head.fence
        self.now_ms = transaction.clock.now_ms()
        self.draft = Draft(transaction)
        self.bookkeeper = Bookkeeper(experiment, self.fence)

    def record_at(self, address: Address) -> Record | None:
        """The record, which must have been loaded, if it is retained."""
        if stored := self.draft[address.cell]:
            record = decode(stored)
            if self.now_ms - record.time_ms <= self.experiment.retention_ms:
                return record
        return None

    def is_closed(self, record: Record) -> bool:
        age = (self.now_ms - record.time_ms) / 1000
        return age > self.experiment.rules.open_for or self.experiment.cohort_of(record.time_ms) < self.fence

    def rewrite(self, address: Address, before: Record, after: Record) -> None:
        self.draft.put(address.cell, encode(after))
        self.bookkeeper.changed(before, after)

    async def commit(self) -> None:
        change = self.draft.change
        self.bookkeeper.settle(change)
        if change:
            await self.transaction.commit(change)
        elif not self.draft.has_read:
            await self.transaction.read({})  # a refusal, too, must rest on the current definition
