"""Reading and writing the unit index within one commit."""

import heapq
import os
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator

from ..store.keys import PULLS_PER_PAGE, strays_from
from ..store.units import END, PULL, VOID, Stray
from .draft import Draft
from .tree import Trees


class UnitIndex:
    """Shows its own changes at once, and writes them to the draft when it is flushed."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._trees = Trees(draft)
        self._changes: dict[bytes, dict[bytes, bool]] = {}  # by unit and key: whether it is present
        self._added: dict[bytes, list[bytes]] = {}
        self._strays: list[bytes] = []

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def scan(self, unit: bytes, start: bytes, stop: bytes, *, reverse: bool = False) -> Iterator[bytes]:
        """The keys with start <= key < stop, for `Draft.each`.

        The commit fails if another worker changes what was read, unless that is only pulls: a pull that is made
        meanwhile comes after this commit's rewards, and one that is voided has its record changed too.
        """
        stored = self._trees.scan(unit, start, stop, reverse=reverse, rely=not start.startswith((PULL, VOID)))
        if (changes := self._changes.get(unit)) is None:
            return stored
        added = self._added[unit]
        positions = range(bisect_left(added, start), bisect_left(added, stop))
        own = map(added.__getitem__, reversed(positions) if reverse else positions)
        return heapq.merge((key for key in stored if key not in changes), own, reverse=reverse)

    def under(self, unit: bytes, prefix: bytes) -> Iterator[bytes]:
        return self.scan(unit, prefix, prefix + END)

    def add(self, unit: bytes, keys: Iterable[bytes]) -> None:
        for key in keys:
            if not self._changes.setdefault(unit, {}).get(key):
                insort(self._added.setdefault(unit, []), key)
                self._changes[unit][key] = True

    def remove(self, unit: bytes, keys: Iterable[bytes]) -> None:
        for key in keys:
            added = self._added.setdefault(unit, [])
            if self._changes.setdefault(unit, {}).get(key):
                del added[bisect_left(added, key)]
            self._changes[unit][key] = False

    def add_stray(self, unit: bytes, stray: Stray, *, is_new: bool = True) -> None:
        self.add(unit, [stray.key])
        self._strays += [unit + stray.prefix] * is_new

    def checkpoint(self) -> Callable[[], None]:
        """Returns what undoes all later changes."""
        changes, strays = {unit: dict(keys) for unit, keys in self._changes.items()}, len(self._strays)

        def undo() -> None:
            self._changes = {unit: dict(keys) for unit, keys in changes.items()}
            self._added = {unit: sorted(filter(keys.get, keys)) for unit, keys in changes.items()}
            del self._strays[strays:]

        return undo

    async def flush(self, now_ms: int) -> None:
        draft, changes = self._draft, self._changes
        await draft.each(changes, lambda unit: self._trees.rewrite(unit, changes[unit]))
        for first in range(0, len(self._strays), PULLS_PER_PAGE):
            bucket = strays_from(now_ms) + os.urandom(4).hex()
            for number, stray in enumerate(self._strays[first : first + PULLS_PER_PAGE]):
                draft.create((bucket, str(number)), stray)
