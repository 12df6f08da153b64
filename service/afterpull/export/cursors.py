"""The cursor of a settled export, and how a store tells whether it can go on from one."""

import secrets
from contextlib import suppress
from typing import NamedTuple

from ..commit.attempt import all_of
from ..commit.transaction import Transaction
from ..schema.problems import Problem
from ..store import amendments
from ..store.interface import Change, StoreFullError
from ..store.keys import cursors_from

_PASSED = r"[0-9a-f]{1,12}(-[0-9a-f]{1,12}){0,63}"
SETTLED_CURSOR = r"[0-9a-f]{8}\.[0-9a-f]{1,12}\." + _PASSED + r"\.[0-9A-Za-z_-]{0,39}(\.[0-9a-f]{23})?"
_TIME_DIGITS, _RANDOM_BYTES = 11, 6  # of a token
_CLOCK_SKEW_MS = 1_000  # between two workers, and within one request


class SettledCursor(NamedTuple):
    generation: str
    issued_ms: int
    amendments: list[int]  # how many have been passed, in each shard
    position: str
    token: str = ""  # also stored in each shard, unless the store was full

    @classmethod
    def parse(cls, text: str) -> "SettledCursor":
        generation, issued_ms, passed, *rest = text.split(".")
        return cls(generation, int(issued_ms, 16), [int(it, 16) for it in passed.split("-")], *rest)

    @property
    def token_ms(self) -> int:
        return int(self.token[:_TIME_DIGITS] or "0", 16)

    def __str__(self) -> str:
        passed = "-".join(f"{count:x}" for count in self.amendments)
        return f"{self.generation}.{self.issued_ms:x}.{passed}.{self.position}" + (self.token and f".{self.token}")


async def register(cursor: SettledCursor, shards: list[Transaction]) -> SettledCursor:
    """After the page has been read. A copy of the store that has the token then has all that was exported."""
    token = f"{cursor.issued_ms:0{_TIME_DIGITS}x}{secrets.token_hex(_RANDOM_BYTES)}"

    async def store_in(shard: Transaction) -> None:
        change = Change(even_if_full=True)
        change.put[cursors_from(cursor.issued_ms)][token] = b"1"
        await shard.commit(change)

    with suppress(StoreFullError):
        await all_of(map(store_in, shards))
        return cursor._replace(token=token)
    return cursor._replace(token="")


async def require_same_history(cursor: SettledCursor, shards: list[Transaction], counts: list[int]) -> None:
    """A store that was restored numbers its amendments anew, so the cursor would pass over some unseen.

    `counts` are each shard's amendments now.
    """

    async def has_it(shard: Transaction, passed: int, count: int) -> bool:
        if cursor.token:
            bucket = cursors_from(cursor.token_ms)
            return bool((await shard.read({bucket: [cursor.token]}))[bucket])
        if not 0 < passed <= count:
            return passed == 0
        bucket, name = amendments.cell_of(passed - 1)
        last = (await shard.read({bucket: [name]}))[bucket].get(name)
        return last is None or amendments.decode(last).time_ms <= cursor.issued_ms + _CLOCK_SKEW_MS

    if len(cursor.amendments) > len(shards) or not all(await all_of(map(has_it, shards, cursor.amendments, counts))):
        raise expired("was given out after the backup or snapshot that the store has been restored from")


def expired(cause: str) -> Problem:
    return Problem("cursor_expired", f"This cursor {cause}. Start again without it.")
