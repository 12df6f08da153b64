"""The store's whole interface: read cells, and commit changes if some cells still hold what was read.

A store knows nothing of bandits. It holds *spaces* (one per experiment), made of named *buckets* of *cells*.
Everything in one space can be read or changed atomically; nothing is atomic across spaces.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Self, TypeAlias

FORMAT_VERSION = 3
READABLE_FORMATS = range(1, FORMAT_VERSION + 1)
DEFAULT_STORE = "sqlite:///afterpull.db"

ABSENT = b""
HEAD = "head"
COMMITS = "commits"  # a cell of the head that writers count up
SERVER = "server"  # a cell of the head that a store with several servers fills in itself: the one that answered

Cells: TypeAlias = dict[str, bytes]
Wanted: TypeAlias = Mapping[str, Sequence[str] | None]  # None asks for the whole bucket


class StoreUnavailableError(Exception):
    """The call failed and may be tried again. A commit may have been applied all the same.

    Its text is for callers. `cause` is for the log only, since it may name hosts.
    """

    is_lasting = False  # it has been so for a while, and trying again at once would only take time

    def __init__(self, summary: str, cause: str = "") -> None:
        super().__init__(summary)
        self.cause = cause

    @property
    def explained(self) -> str:
        return f"{str(self).rstrip('.')}. {self.cause}".rstrip()

    def again(self) -> Self:
        """For raising once more. Each raise of the same error would add to its traceback."""
        return copy(self)


class StoreFullError(StoreUnavailableError):
    """It has no room for a write, but can still be read."""

    is_lasting = True


class UnusableStoreError(Exception):
    """Trying again cannot help: a bad URL or password, settings that lose data, or data in an unknown format."""


class Replication(Enum):
    """How a master's writes are kept."""

    UNREPLICATED = auto()  # it has no replica, and has not lately had one
    REPLICATED = auto()  # each write waits for its replicas
    HOLDING = auto()  # it has just lost one, so nothing is acknowledged
    ALONE = auto()  # it has none left, and is known to be still the master


def unknown_format(found: object) -> UnusableStoreError:
    return UnusableStoreError(
        f"The store holds format version {found}, but this release reads up to version {FORMAT_VERSION}. "
        "It was left untouched. Upgrade afterpull, or use another store."
    )


@dataclass(slots=True)
class Change:
    """All applied, in the order of these fields, or none if any cell differs from `expect`.

    A bucket whose last cell is removed is gone.
    """

    expect: defaultdict[str, Cells] = field(default_factory=partial(defaultdict, dict))
    drop: list[str] = field(default_factory=list)
    remove: dict[str, list[str]] = field(default_factory=dict)
    put: defaultdict[str, Cells] = field(default_factory=partial(defaultdict, dict))
    add: defaultdict[str, defaultdict[str, float]] = field(
        default_factory=partial(defaultdict, partial(defaultdict, float))
    )
    server: bytes | None = None  # it applies only on this `SERVER`, since another may lack what was read
    only_if_seen: bool = False  # it applies only if the space's count of commits is the one that was `seen`
    even_if_full: bool = False  # it is small, and getting data out depends on it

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

    A commit returns once it would outlast a failover. A read may show one that has not got so far.
    A call that raises `StoreUnavailableError` may have taken effect all the same.
    """

    @abstractmethod
    async def open(self) -> list[str]:
        """Connect, and check the settings and the format version. Returns the risks that the user has accepted."""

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

    def replication(self) -> list[Replication]:
        """Of each master that is connected."""
        return []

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

    async def confirm(self, space: str, server: bytes | None) -> bool:
        """Return once what has been read from `server` would outlast a failover, or False if it has been replaced."""
        return True

    @abstractmethod
    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        """The first names with start <= name < stop, in order."""

    @abstractmethod
    async def spaces(self) -> list[str]: ...

    @abstractmethod
    async def enlist(self, space: str, listed: bool) -> None:
        """Add a space to those that `spaces` returns, or take it off."""
