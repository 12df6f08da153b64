"""A commit in the making."""

from collections.abc import Iterable

from ..storage.store import ABSENT, Cells, Change
from .transaction import Transaction

Cell = tuple[str, str]  # a bucket, and a name in it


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

    def assume_absent(self, cells: Iterable[Cell]) -> None:
        """In place of `load`. If such a cell is relied on and does exist, the commit fails."""
        self._stored |= dict.fromkeys(cells, ABSENT)

    async def load_buckets(self, buckets: list[str]) -> list[Cell]:
        """Returns their cells."""
        found, self.has_read = await self._transaction.read(dict.fromkeys(buckets)), True
        cells = {(bucket, name): value for bucket in buckets for name, value in found[bucket].items()}
        self._stored |= cells
        return list(cells)

    def __getitem__(self, cell: Cell) -> bytes:
        """Of a cell that has been loaded or created."""
        return self._written[cell] if cell in self._written else self._stored[cell]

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

    def create(self, bucket: str, cells: Cells) -> None:
        """Cells that no other worker can be writing: their names are random, or follow from a cell that is expected."""
        self.change.put[bucket] |= cells
        for name, value in cells.items():
            self._stored[bucket, name], self._written[bucket, name] = ABSENT, value
