"""What the requests of one group commit share."""

from ..engine.draft import Draft
from ..engine.transaction import Transaction
from ..engine.unit_index import UnitIndex
from ..schema.problems import Problem
from ..storage import amendments
from ..storage.amendments import Amendment
from ..storage.experiment import Experiment
from ..storage.keys import AMENDMENT_COUNT, EXPORT, Address
from ..storage.record import Record, decode, encode
from ..storage.units import encode_place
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
        self.units = UnitIndex(self.draft)
        self._amendments: list[Amendment] = []

    def address_of(self, place: bytes) -> Address:
        return self.transaction.space.address_of(place)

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

    def require_sure_time(self) -> None:
        """Before a reward is refused for its lateness, since its sender will not try again."""
        if self.transaction.clock.may_have_jumped(self.experiment.created_ms):
            raise Problem(
                "unavailable",
                "This reward seems too late, but after a long gap the clock may be wrong. Send it again later.",
            )

    def rewrite(self, address: Address, before: Record, after: Record) -> None:
        self.draft.put(address.cell, stored := encode(after))
        self.bookkeeper.changed(address, before, after)
        is_exported = after.outcome._replace(late=before.outcome.late) != before.outcome
        if is_exported and self.experiment.cohort_of(after.time_ms) < self.fence:
            self._amendments.append(Amendment(self.now_ms, encode_place(address), stored))

    async def commit(self) -> None:
        change = self.draft.change
        self.bookkeeper.settle(change)
        if self._amendments:
            await self._log_amendments()
        if change:
            await self.transaction.commit(change)
            return
        if not self.draft.has_read:
            await self.transaction.read({})  # a refusal, too, must rest on the current definition
        await self.transaction.confirm()

    async def _log_amendments(self) -> None:
        """They are numbered without gaps, so a reader that has seen the count has missed none."""
        count = int(await self.draft.get((EXPORT, AMENDMENT_COUNT)) or 0)
        self.draft.put((EXPORT, AMENDMENT_COUNT), b"%d" % (count + len(self._amendments)))
        for number, amendment in enumerate(self._amendments, count):
            bucket, name = amendments.cell_of(number)
            self.draft.create(bucket, {name: amendments.encode(amendment)})
