"""The store's whole interface: read cells, and commit changes if some cells still hold what was read.

A store knows nothing of bandits. It holds *spaces* (one per experiment), made of named *buckets* of *cells*.
Everything in one space can be read or changed atomically; nothing is atomic across spaces.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

FORMAT_VERSION = 2
READABLE_FORMATS = range(1, FORMAT_VERSION + 1)
DEFAULT_STORE = "sqlite:///afterpull.db"

ABSENT = b""
HEAD = "head"
COMMITS = "commits"  # a cell of the head that writers count up

Cells: TypeAlias = dict[str, bytes]
Wanted: TypeAlias = Mapping[str, Sequence[str] | None]  # None asks for the whole bucket


class StoreUnavailableError(Exception):
    """The call failed and may be tried again. A commit may have been applied all the same.

    Its text is for callers. `cause` is for the log only, since it may name hosts.
    """

    def __init__(self, summary: str, cause: str = "") -> None:
        super().__init__(summary)
        self.cause = cause


class UnusableStoreError(Exception):
    """Trying again cannot help: a bad URL or password, or data in an unknown format."""


def unknown_format(found: object) -> UnusableStoreError:
    return UnusableStoreError(
        f"The store holds format version {found}, but this release reads up to version {FORMAT_VERSION}. "
        "It was left untouched. Upgrade afterpull, or use another store."
    )


@dataclass
class Change:
    """All applied, in the order of these fields, or none if any cell differs from `expect`.

    A bucket whose last cell is removed is gone.
    """

    expect: defaultdict[str, Cells] = field(default_factory=lambda: defaultdict(dict))
    drop: list[str] = field(default_factory=list)
    remove: dict[str, list[str]] = field(default_factory=dict)
    put: defaultdict[str, Cells] = field(default_factory=lambda: defaultdict(dict))
    add: defaultdict[str, defaultdict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )

    def expecting(self, bucket: str, cells: Cells) -> "Change":
        """A copy to commit, which leaves this one fit for another attempt."""
        copied = deepcopy(self)
        copied.expect[bucket] |= cells
        return copied

    def __bool__(self) -> bool:
        return bool(self.drop or self.remove or self.put or any(self.add.values()))


class Committed(NamedTuple):
    commits_before: int
    fetched: Cells | None


class Store(ABC):
    """Guarantees that a read sees one instant of a space, and that a commit applies whole or not at all.

    A call that raises `StoreUnavailableError` may have taken effect all the same.
    """

    @abstractmethod
    async def open(self) -> list[str]:
        """Connect and check the format version. Returns warnings about the store's configuration."""

    @abstractmethod
    async def format(self) -> int | None:
        """The format version that the store is marked with."""

    @abstractmethod
    async def raise_format(self) -> None:
        """Mark the store with this release's version, unless it has a later one. Older releases then refuse it."""

    @abstractmethod
    async def close(self) -> None: ...

    async def probe(self) -> None:
        """Raises unless the store, or some part of it, can take writes."""
        await self.spaces()

    @abstractmethod
    async def time(self) -> float:
        """The store's clock, in seconds since 1970."""

    @abstractmethod
    async def read(self, space: str, wanted: Wanted) -> dict[str, Cells]:
        """One consistent view of the wanted cells. Those that do not exist are left out."""

    @abstractmethod
    async def commit(self, space: str, change: Change, seen: int = 0, fetch: str | None = None) -> Committed | None:
        """Apply the change, or return None if an expectation failed.

        If the space's count of commits was not `seen`, the reply brings the bucket `fetch` as it now is.
        """

    @abstractmethod
    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        """The first names with start <= name < stop, in order."""

    @abstractmethod
    async def spaces(self) -> list[str]: ...

    @abstractmethod
    async def enlist(self, space: str, listed: bool) -> None:
        """Add a space to those that `spaces` returns, or take it off."""
