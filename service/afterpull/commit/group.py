"""What the requests of one group commit share."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..schema.messages import Long, Selection, Short
from ..schema.problems import Problem
from ..store import amendments
from ..store.amendments import Amendment
from ..store.experiment import Experiment
from ..store.format2 import Phase
from ..store.keys import AMENDMENT_COUNT, EXPORT, TOTALS, UNATTRIBUTED_COUNT, Address
from ..store.nodes import cell_of
from ..store.record import Record, decode, encode
from ..store.retention import is_retained
from ..store.units import (
    ANY_ARM,
    END,
    PULL,
    changed_keys,
    encode_place,
    first_showing,
    place_in,
    scoped,
    showing_in,
    unit_hash,
)
from .bookkeeping import Bookkeeper
from .draft import ITEMS_PER_TURN, Cell, Draft, Item, Result
from .transaction import Transaction
from .unit_index import UnitIndex


class Rewritten(NamedTuple):
    address: Address
    before: Record
    after: Record


class Group:
    """One instant, one definition and one draft.

    A record that is changed through it is counted and indexed in the same commit.
    """

    def __init__(self, transaction: Transaction, experiment: Experiment) -> None:
        self.transaction = transaction
        self.experiment = experiment
        self.fence = transaction.head.fence
        self.now_ms = transaction.clock.now_ms()
        self.draft = Draft(transaction)
        self.bookkeeper = Bookkeeper(experiment, self.fence)
        self.units = UnitIndex(self.draft)
        self.unattributed = 0  # the change in their count
        self._stored: dict[Address, Record] = {}
        self._rewritten: dict[Address, Record] = {}

    @property
    def pull_time_ms(self) -> int:
        """Should this clock lag the one that closed a cohort, a new pull still must not join that cohort."""
        return max(self.now_ms, self.experiment.cohort_start_ms(self.fence))

    @property
    def is_wholly_indexed(self) -> bool:
        """Whether the unit index has every retained pull that names a unit."""
        experiment, since_ms = self.experiment, self.experiment.indexed_since_ms
        oldest_ms = max(experiment.created_ms, self.now_ms - experiment.longest_kept_ms)
        return since_ms is not None and since_ms <= oldest_ms and self.transaction.head.has_indexed(Phase.ALL_PULLS)

    async def each(self, items: Iterable[Item], work: Callable[[Item], Result]) -> list[Result]:
        """As `Draft.each`, for work that changes records, the unit index or the count of unattributed rewards."""
        return await self.draft.each(items, work, self.checkpoint())

    def checkpoint(self) -> Callable[[], None]:
        """Returns what undoes all later changes to those."""
        rewritten, unattributed, undo_units = dict(self._rewritten), self.unattributed, self.units.checkpoint()

        def undo() -> None:
            self._rewritten, self.unattributed = dict(rewritten), unattributed
            undo_units()

        return undo

    def roots_of(self, requests: Iterable[Selection | Short | Long]) -> list[Cell]:
        """Where the unit index begins for these requests' units. Most units have no other cell."""
        units = {request.unit for request in requests if request.unit} if self.experiment.indexes_units else ()
        return [cell_of(unit_hash(self.experiment, unit)) for unit in units]

    def address_in(self, key: bytes) -> Address:
        """Of the pull that a key of the unit index names."""
        return self.transaction.space.address_of(place_in(key))

    def record_at(self, address: Address) -> Record | None:
        """The record, if it is retained. It may raise `NotLoadedError`."""
        if record := self._rewritten.get(address) or self._stored.get(address):
            return record
        if (stored := self.draft[address.cell]) and is_retained(self.experiment, found := decode(stored), self.now_ms):
            self._stored[address] = found
            return found
        return None

    def relied_on_at(self, address: Address) -> Record | None:
        """As `record_at`, and the commit fails if the record has changed. It may be older than the key to it."""
        record = self.record_at(address)
        self.draft.rely_on(address.cell)
        return record

    def last_showing(self, unit: bytes) -> int:
        """0 if the unit has no pull."""
        prefix = scoped(PULL, ANY_ARM)
        return next(map(showing_in, self.units.scan(unit, prefix, prefix + END, reverse=True)), 0)

    def next_showing(self, unit: bytes) -> int:
        return max(first_showing(self.pull_time_ms), self.last_showing(unit) + 1)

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

    def rewrite(self, address: Address, record: Record) -> None:
        """In place of what `record_at` has given."""
        if record.unit and self.experiment.has_indexed_units:
            removed, added = changed_keys(address, self._rewritten.get(address) or self._stored[address], record)
            self.units.remove(record.unit, removed)
            self.units.add(record.unit, added)
        self._rewritten[address] = record

    def rewritten(self) -> Iterator[Rewritten]:
        for address, after in self._rewritten.items():
            if (before := self._stored[address]) != after:
                yield Rewritten(address, before, after)

    async def commit(self) -> None:
        change = self.draft.change
        if self._rewritten:
            await self._write_records()
        if self.units.has_changes:
            await self.units.flush(self.now_ms)
        self.bookkeeper.settle(change)
        if self.unattributed:
            change.add[TOTALS][UNATTRIBUTED_COUNT] += self.unattributed
        if change:
            await self.transaction.commit(change)
            return
        if not self.draft.has_read:
            await self.transaction.read({})  # a refusal, too, must rest on the current definition
        await self.transaction.confirm()

    async def _write_records(self) -> None:
        amended = []
        for number, (address, before, after) in enumerate(self.rewritten(), 1):
            self.draft.put(address.cell, stored := encode(after))
            if after.outcome != before.outcome:
                self.bookkeeper.changed(address, before, after)
            is_exported = after.outcome._replace(late=before.outcome.late) != before.outcome
            if is_exported and self.experiment.cohort_of(after.time_ms) < self.fence:
                amended.append(Amendment(self.now_ms, encode_place(address), stored))
            if not number % ITEMS_PER_TURN:
                await asyncio.sleep(0)
        if amended:
            await self._log(amended)

    async def _log(self, amended: list[Amendment]) -> None:
        """They are numbered without gaps, so a reader that has seen the count has missed none."""
        count = int(await self.draft.get((EXPORT, AMENDMENT_COUNT)) or 0)
        self.draft.put((EXPORT, AMENDMENT_COUNT), b"%d" % (count + len(amended)))
        for number, amendment in enumerate(amended, count):
            self.draft.create(amendments.cell_of(number), amendments.encode(amendment))
