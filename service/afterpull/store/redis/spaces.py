"""The list of spaces. A cluster has three copies of it, a third of the slots apart, so that it outlasts a node."""

from contextlib import suppress

from ..interface import StoreUnavailableError
from ..keys import shard_space
from .masters import Masters
from .servers import answers_of

SPACES_KEY = "afterpull:spaces"

_COPIES = 3
_FILLED = b"*"  # in a further copy: it has been filled from the first
_PATIENCE_SECONDS = 0.25


class SpaceList:
    """A space is listed if any copy has it. Upkeep takes a vacant one off again, should a copy bring it back."""

    def __init__(self, masters: Masters) -> None:
        self._masters = masters
        copies = _COPIES if masters.topology.mode == "cluster" else 1
        self._keys = [shard_space(SPACES_KEY, number) for number in range(copies)]

    async def read(self) -> list[str]:
        copies = dict(await answers_of(map(self._read_copy, self._keys), _PATIENCE_SECONDS))
        listed = set().union(*copies.values())
        if _FILLED not in listed:
            raise StoreUnavailableError("Redis: the node with the list of experiments is away")
        if behind := {key: listed - members for key, members in copies.items() if members != listed}:
            with suppress(StoreUnavailableError):
                await answers_of((self._write("SADD", key, *behind[key]) for key in behind), _PATIENCE_SECONDS)
        return [space.decode() for space in listed - {_FILLED}]

    async def write(self, space: str, listed: bool) -> None:
        await answers_of(
            (self._write("SADD" if listed else "SREM", key, space) for key in self._keys), _PATIENCE_SECONDS
        )

    async def _read_copy(self, key: str) -> tuple[str, set[bytes]]:
        members = set(await self._masters.call(await self._masters.of(key), ("SMEMBERS", key)))
        return key, members | {_FILLED} if key == SPACES_KEY else members

    async def _write(self, command: str, key: str, *members: str | bytes) -> None:
        await self._masters.call(await self._masters.of(key), (command, key, *members), is_write=True)
