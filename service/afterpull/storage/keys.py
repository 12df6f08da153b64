"""The names under which an experiment is stored. docs/architecture.md describes the format."""

import hashlib
import re
import zlib
from typing import NamedTuple

from ..schema import limits

# Cells of the head.
EXPERIMENT = "experiment"
STATE = "state"
FENCE = "fence"  # the first cohort that is still open
HOLD = "hold"  # until when a backup or a restore keeps writers out
REVISION = "revision"  # changes with any of the above; every commit expects it
WRITER = "writer:"

# Buckets. Those with a prefix sort by time.
TOTALS = "totals"
DELAYS = "delays"
TIMELINE = "timeline"
ROSTERS = "rosters"
COHORT = "c:"
PAGE = "p:"
REQUESTS = "q:"
LAST = "~"

PULLS_A_PAGE = 100  # Redis keeps a hash this small in its compact encoding
REQUEST_SHARDS = 32  # so that no bucket is too large to drop or to back up in one call
SECRET_LENGTH = 12

_PULL_ID = re.compile(r"([0-9a-f]{12})([0-9a-f]{16})([A-Za-z0-9_-]{12})")


class Address(NamedTuple):
    space: str
    page: str
    secret: str


def space_of(name: str) -> str:
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=6).hexdigest()


def address_of(pull_id: str) -> Address | None:
    match = _PULL_ID.fullmatch(pull_id)
    return Address(match[1], PAGE + match[2], match[3]) if match else None


def pull_id_prefix(space: str, page: str) -> str:
    return space + page.removeprefix(PAGE)


def cohort_bucket(cohort: int) -> str:
    return f"{COHORT}{max(cohort, 0):011x}"


def pages_from(time_ms: int) -> str:
    return f"{PAGE}{max(time_ms, 0):011x}"


def requests_from(time_ms: int, periods_later: int = 0) -> str:
    return f"{REQUESTS}{time_ms // (limits.REQUEST_ID_SECONDS * 1000) + periods_later:08x}"


def request_shard(request_id: str) -> str:
    return f"{zlib.crc32(request_id.encode()) % REQUEST_SHARDS:02x}"
