"""Where the masters are, and who can say that one of them is still a master."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ..interface import StoreUnavailableError
from .errors import MisconfiguredError
from .info import Info
from .servers import Address, Servers, answers_of, seconds_in

_RECENT_MS = 2_500  # a sentinel pings every second
_SENTINEL_PATIENCE_SECONDS = 0.25
_NODES_ASKED = 3
_URL_OF_MODE = {"standalone": "redis://", "cluster": "redis+cluster://", "sentinel": "redis+sentinel://"}


class ReplacedError(StoreUnavailableError):
    @classmethod
    def at(cls, address: Address) -> "ReplacedError":
        return cls("Redis: the master has changed", f"The server at {address} is no longer the master.")


class Topology(ABC):
    mode = "standalone"

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.masters: Sequence[Address] = ()  # as they were last found

    def address_of(self, key: str) -> Address | None:
        return self.masters[0] if self.masters else None

    def spare_key(self, address: Address) -> str:
        """A key on that master, which holds nothing."""
        return "afterpull:spare"

    @abstractmethod
    async def refresh(self, suspect: Address | None) -> None:
        """Find the masters again, without relying on the word of `suspect`."""

    @abstractmethod
    async def confirm(self, address: Address, info: Info, loss_age: float) -> None:
        """Raises unless that server is known to be still the master: `ReplacedError` if it is known not to be.

        `loss_age` is the seconds since it lost the replica that is being waited for, and infinite if there is none.
        """

    def require_mode(self, mode: str | None) -> None:
        if mode in _URL_OF_MODE and mode != self.mode:
            raise MisconfiguredError(f"This Redis runs in {mode} mode. Begin the store URL with {_URL_OF_MODE[mode]}.")


class OneAddress(Topology):
    """After a failover, the same address leads to the new master."""

    def __init__(self, servers: Servers, address: Address) -> None:
        super().__init__(servers)
        self.masters = [address]

    async def refresh(self, suspect: Address | None) -> None:
        pass

    async def confirm(self, address: Address, info: Info, loss_age: float) -> None:
        [text] = await self.servers.ask(address, ("INFO", "server"))
        if Info.parse(text).process != info.process:
            raise ReplacedError.at(address)


class Sentinels(Topology):
    def __init__(self, servers: Servers, sentinels: Servers, addresses: Sequence[Address], name: str) -> None:
        super().__init__(servers)
        self._sentinels, self._addresses, self._name = sentinels, addresses, name

    async def refresh(self, suspect: Address | None) -> None:
        if any("failover_in_progress" in view["flags"] for view in (await self._views()).values()):
            self.masters = ()  # the replica may have been promoted already
            raise StoreUnavailableError("Redis: a failover is under way")

    async def confirm(self, address: Address, info: Info, loss_age: float) -> None:
        """A failover needs most of the sentinels, so one that is in touch with most would know of it."""
        views = await self._views()
        if address not in self.masters:
            raise ReplacedError.at(address)
        if not all(view["flags"] == "master" and _is_recent(view) for view in views.values()):
            raise StoreUnavailableError("A sentinel has not heard from it lately, or is replacing it")
        [others] = await self._sentinels.ask(next(iter(views)), ("SENTINEL", "SENTINELS", self._name))
        if 2 * (1 + sum(_is_recent(_fields(other)) for other in others)) <= 1 + len(others):
            raise StoreUnavailableError("The sentinel is out of touch with most of the others")

    async def _views(self) -> dict[Address, dict[str, str]]:
        """Takes up the latest address that any sentinel has. Returns the views of those that name it."""
        views = dict(await answers_of(map(self._view, self._addresses), _SENTINEL_PATIENCE_SECONDS))
        # The sentinel that leads a failover has the new epoch before it has the new address.
        latest = max(
            views.values(), key=lambda it: (int(it["config-epoch"]), "failover_in_progress" not in it["flags"])
        )
        self.masters = [_address_in(latest)]
        return {sentinel: view for sentinel, view in views.items() if _address_in(view) in self.masters}

    async def _view(self, sentinel: Address) -> tuple[Address, dict[str, str]]:
        [masters] = await self._sentinels.ask(sentinel, ("SENTINEL", "MASTERS"))
        for view in map(_fields, masters):
            if view["name"] == self._name:
                return sentinel, view
        raise StoreUnavailableError(
            "Redis: the sentinels do not know the master", f"The sentinel {sentinel} monitors no {self._name!r}."
        )


class Cluster(Topology):
    mode = "cluster"

    def __init__(self, servers: Servers, seeds: Collection[Address]) -> None:
        super().__init__(servers)
        self._seeds = set(seeds)
        self._nodes = set(seeds)
        self._owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS

    def address_of(self, key: str) -> Address | None:
        return self._owners[key_slot(key.encode())]

    def spare_key(self, address: Address) -> str:
        if address not in self.masters:
            raise ReplacedError.at(address)
        keys = (f"afterpull:spare:{number}" for number in count(random.getrandbits(32)))
        return next(key for key in keys if self.address_of(key) == address)

    async def refresh(self, suspect: Address | None) -> None:
        others = list(self._nodes - {suspect}) or list(self._nodes)
        asked = random.sample(others, min(len(others), _NODES_ASKED)) if self.masters else others
        [(answering, ranges), *_] = await answers_of(map(self._slots, asked), patience=0)
        owners: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._nodes = set(self._seeds)
        for first, last, *nodes in ranges:
            addresses = [Address(host.decode() if host else answering.host, port) for host, port, *_ in nodes]
            owners[first : last + 1] = addresses[:1] * (last + 1 - first)
            self._nodes.update(addresses)
        self._owners, self.masters = owners, [owner for owner in dict.fromkeys(owners) if owner]

    async def confirm(self, address: Address, info: Info, loss_age: float) -> None:
        """A failover needs most of the masters, so one that is in touch with most would know of it.

        A node may go half of `cluster-node-timeout` without a ping, so an answer from before the loss proves nothing.
        """
        time, text = await self.servers.ask(address, ("TIME",), ("CLUSTER", "NODES"))
        lost_at_ms = (seconds_in(time) - loss_age) * 1000
        nodes = [line.split() for line in text.decode().splitlines()]
        in_touch = [
            "myself" in flags
            or (unanswered_ping == "0" and int(heard_ms) > lost_at_ms and link == "connected" and "fail" not in flags)
            for _, _, flags, _, unanswered_ping, heard_ms, _, link, *slots in nodes
            if slots
        ]
        has_slots = any("myself" in flags and slots for _, _, flags, _, _, _, _, _, *slots in nodes)
        if not has_slots or 2 * sum(in_touch) <= len(in_touch):
            await self.refresh(address)
            if address not in self.masters:
                raise ReplacedError.at(address)
            raise StoreUnavailableError("It has yet to hear from most of the masters")

    async def _slots(self, node: Address) -> tuple[Address, list[Any]]:
        try:
            [ranges] = await self.servers.ask(node, ("CLUSTER", "SLOTS"))
        except StoreUnavailableError as error:
            self.require_mode("standalone" if "cluster support disabled" in error.cause else None)
            raise
        if not ranges:
            raise StoreUnavailableError("Redis: the cluster has no slots", f"The node {node} knows of no slots.")
        return node, ranges


def _fields(flat: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}


def _address_in(view: dict[str, str]) -> Address:
    return Address(view["ip"], int(view["port"]))


def _is_recent(view: dict[str, str]) -> bool:
    return int(view["last-ok-ping-reply"]) < _RECENT_MS
