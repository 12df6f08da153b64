"""A commit in the making."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

from ..store.interface import ABSENT, Change
from .transaction import Transaction

Cell = tuple[str, str]  # a bucket, and a name in it
Item = TypeVar("Item")
Result = TypeVar("Result")

ITEMS_PER_TURN = 100  # of the event loop


class NotLoadedError(Exception):
    """The draft has noted the cell, and `Draft.each` will load it."""


class Draft:
    """Reads each cell once and shows its own writes, so that each request of a group sees those before it.

    A cell that is written, or relied on, is expected to hold still what was read.
    """

    def __init__(self, transaction: Transaction) -> None:
        self.change = Change()
        self.has_read = False
        self._transaction = transaction
        self._stored: dict[Cell, bytes] = {}
        self._written: dict[Cell, bytes] = {}
        self._missing: list[Cell] = []

    async def load(self, cells: Iterable[Cell]) -> None:
        """In one call to the store, and in none if all are known."""
        wanted: dict[str, list[str]] = {}
        for cell in cells:
            if cell not in self._stored:
                self._stored[cell] = ABSENT
                wanted.setdefault(cell[0], []).append(cell[1])
        if wanted:
            found, self.has_read = await self._transaction.read(wanted), True
            self._stored |= {(bucket, name): value for bucket in wanted for name, value in found[bucket].items()}

    async def each(
        self, items: Iterable[Item], work: Callable[[Item], Result], undo: Callable[[], None] | None = None
    ) -> list[Result]:
        """Do work that finds out which cells it needs as it goes, in as few reads as its longest chain of cells.

        The cells that items lack are loaded together, and those items are done again. Work that changes anything
        needs an `undo`, after which all items are done again, so that each sees those before it.
        """
        numbered = list(enumerate(items))
        results: dict[int, Result] = {}
        while True:
            for turn, (number, item) in enumerate([it for it in numbered if it[0] not in results], 1):
                try:  # noqa: SIM105, as `suppress` would take as long as some of the work
                    results[number] = work(item)
                except NotLoadedError:
                    pass
                if not turn % ITEMS_PER_TURN:
                    await asyncio.sleep(0)
            if not self._missing:
                return [results[number] for number in range(len(numbered))]
            if undo:
                undo()
                results.clear()
            missing, self._missing = self._missing, []
            await self.load(missing)

    def assume_absent(self, cells: Iterable[Cell]) -> None:
        """In place of `load`. If such a cell is relied on and does exist, the commit fails."""
        self._stored |= dict.fromkeys(cells, ABSENT)

    async def load_buckets(self, buckets: list[str]) -> list[Cell]:
        """Returns their cells."""
        if not buckets:
            return []
        found, self.has_read = await self._transaction.read(dict.fromkeys(buckets)), True
        cells = {(bucket, name): value for bucket in buckets for name, value in found[bucket].items()}
        self._stored |= cells
        return list(cells)

    def __getitem__(self, cell: Cell) -> bytes:
        if cell not in self._stored:
            self._missing.append(cell)
            raise NotLoadedError
        return self._written[cell] if cell in self._written else self._stored[cell]

    def require(self, cells: Iterable[Cell]) -> None:
        """Within `each`, so that these cells are loaded together."""
        if missing := [cell for cell in cells if cell not in self._stored]:
            self._missing += missing
            raise NotLoadedError

    async def get(self, cell: Cell) -> bytes:
        if cell not in self._stored:
            await self.load([cell])
        return self[cell]

    def rely_on(self, cell: Cell) -> None:
        self.change.expect[cell[0]][cell[1]] = self._stored[cell]

    def put(self, cell: Cell, value: bytes) -> None:
        self.rely_on(cell)
        self.change.put[cell[0]][cell[1]] = self._written[cell] = value

    def remove(self, cell: Cell) -> None:
        self.rely_on(cell)
        self._written[cell] = ABSENT
        self.change.remove.setdefault(cell[0], []).append(cell[1])

    def create(self, cell: Cell, value: bytes) -> None:
        """One that no other worker can be writing: its name is random, or follows from a cell that is expected."""
        self._stored[cell] = ABSENT
        self.change.put[cell[0]][cell[1]] = self._written[cell] = value
