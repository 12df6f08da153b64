"""The names under which an experiment is stored. docs/storage.md describes the format."""

import hashlib
import re
import zlib
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ..schema import limits

# Cells of the head.
EXPERIMENT = "experiment"
STATE = "state"
FENCE = "fence"  # the first cohort that is still open
PAUSE = "hold"  # until when a backup or a restore keeps writers out
REVISION = "revision"  # changes with any of the above; every commit expects it
SHARDS = "shards"  # the most that there have been. It outlasts a deletion, until they are all swept
REINDEXING = "reindexing"  # present while the unit index of format 2 is being replaced
WRITER = "writer:"

# Buckets. Those with a prefix sort by time.
TOTALS = "totals"
JOURNAL = "entries"
ROSTERS = "rosters"
RETIRED = "retired"  # when each old roster was replaced
CHANGES = "changes"
EXAMPLES = "examples"
LEARNER, NEW_EXAMPLES = "learner", "new"  # here and below, a bucket and then some of its cells
TABLE, TABLE_SUMS, TABLE_VERSION = "table", "sums", "version"
CONTEXT, SAMPLE, MODEL, FEATURE_MODEL, ARM_SUMS, STOPS = "context", "sample", "model", "features", "arms", "stops"
EXPORT, AMENDMENT_COUNT, DROPPED_PAGE = "export", "amendments", "dropped"
HISTORIES, IMPORTED_EXAMPLES = "histories", "imported"  # a cell for each import
UPLOAD, UPLOADED = "upload", "uploaded"  # the parts of an import, and a cell of the notes that counts them
UNATTRIBUTED_COUNT = "unattributed"  # a cell of the totals
UNITS = "i:"
STRAYS = "s:"  # the orders that went to no pull, so that they can be forgotten in turn
NOTES, BUSY_UNIT, GUESTS_UNTIL, REINDEXED = "notes", "busy_unit", "guests_until", "reindexed"
AMENDMENTS = "a:"
CURSORS = "k:"  # a token for each cursor that a settled export has given out
COHORT = "c:"
PAGE = "p:"
REQUESTS = "q:"
LAST = "~"  # sorts after every name
NEXT = "+"  # added to a name, sorts just after it

PULLS_PER_PAGE = 100  # Redis keeps a hash this small in its compact encoding
REQUEST_BUCKETS = 32  # per ten minutes, so that none is too large to drop or to back up in one call
SECRET_LENGTH = 12

_CURSORS_SPAN_MS = 600_000
_PULL_ID = re.compile(r"([0-9a-f]{12})([0-9a-f]{16})([A-Za-z0-9_-]{12})(0[1-9a-f]|[1-3][0-9a-f])?")
_SLOT_TOLERANCE = 8
_SHARD_DIGITS = 4  # in base 3


class Address(NamedTuple):
    """Where a pull's record is."""

    home: str  # the space of its experiment's first shard
    shard: int
    page: str
    secret: str

    @property
    def cell(self) -> tuple[str, str]:
        return self.page, self.secret

    @property
    def pull_id(self) -> str:
        return self.home + self.page.removeprefix(PAGE) + self.secret + (f"{self.shard:02x}" if self.shard else "")


@lru_cache(maxsize=2 * limits.EXPERIMENTS)
def space_of(name: str) -> str:
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=6).hexdigest()


@lru_cache(maxsize=4_096)
def shard_space(home: str, shard: int) -> str:
    """Named so that the shards' slots in a Redis Cluster lie evenly apart: first by thirds, then ninths, and so on.

    Random slots would often put two of three shards on one of three nodes, which is what most clusters have.
    """
    if not shard:
        return home
    turn = sum(shard // 3**digit % 3 / 3 ** (digit + 1) for digit in range(_SHARD_DIGITS))
    wanted = key_slot(home.encode()) + round(turn * REDIS_CLUSTER_HASH_SLOTS)
    names = (f"{home}.{shard}.{number}" for number in count())
    return next(
        name for name in names if (key_slot(name.encode()) - wanted) % REDIS_CLUSTER_HASH_SLOTS < _SLOT_TOLERANCE
    )


def address_of(pull_id: str) -> Address | None:
    match = _PULL_ID.fullmatch(pull_id)
    return Address(match[1], int(match[4] or "0", 16), PAGE + match[2], match[3]) if match else None


def sum_cell(field: str, *place: int) -> str:
    """The cell of a sum: its field and its column."""
    return ":".join((field, *map(str, place)))


def parse_sum_cell(cell: str) -> tuple[str, tuple[int, ...]]:
    field, *place = cell.split(":")
    return field, tuple(map(int, place))


@lru_cache(maxsize=2 * limits.EXPERIMENTS)
def cohort_bucket(cohort: int) -> str:
    return f"{COHORT}{max(cohort, 0):011x}"


def pages_from(time_ms: int) -> str:
    return f"{PAGE}{max(time_ms, 0):011x}"


def strays_from(time_ms: int) -> str:
    return f"{STRAYS}{max(time_ms, 0):011x}"


def cursors_from(time_ms: int) -> str:
    return f"{CURSORS}{max(time_ms, 0) // _CURSORS_SPAN_MS:08x}"


def requests_from(time_ms: int, spans_later: int = 0) -> str:
    return f"{REQUESTS}{time_ms // (limits.REQUEST_ID_SECONDS * 1000) + spans_later:08x}"


def request_bucket(request_id: str) -> int:
    return zlib.crc32(request_id.encode()) % REQUEST_BUCKETS
