"""The ways in which a master is replaced, under load and with no time for its replica to catch up. Linux only.

Each fault returns at the promotion, with what brings the old master back as a replica.
"""

import random
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from . import servers
from .servers import Redis
from .waiting import wait_until
from .wire import Wire

Restore = Callable[[], None]

_PATIENCE_SECONDS = 120
_NOTICE_SECONDS = 0.5  # for workers to see that a replica has joined
_DROPOUT_SECONDS = 2.0
_SUPERVISION = ("-ping", "-publish", "-slaveof", "-replicaof")  # what a sentinel needs


class Failovers(ABC):
    def __init__(self, nodes: list[Redis]) -> None:
        self.nodes = nodes

    @property
    def faults(self) -> list[Callable[[], Restore]]:
        return [self.kill_a_master, self.freeze_a_master, self.plan_a_failover, self.cut_off_a_master, self.drop_both]

    def masters(self) -> list[Redis]:
        return list(filter(servers.is_master, self.nodes))

    def kill_a_master(self) -> Restore:
        master, replica = self._pair()
        master.kill()
        return self._replace(master, replica, lambda: self._restart(master, replica))

    def freeze_a_master(self) -> Restore:
        """It wakes up believing that it is still the master."""
        master, replica = self._pair()
        master.signal(signal.SIGSTOP)
        return self._replace(master, replica, lambda: master.signal(signal.SIGCONT))

    def plan_a_failover(self) -> Restore:
        master, replica = self._pair()
        self.promote(replica)
        return self._replace(master, replica, lambda: None)

    def cut_off_a_master(self) -> Restore:
        """Only the service can still reach it."""
        master, replica = self._pair()
        self.isolate(master, replica, True)
        return self._replace(master, replica, lambda: self.isolate(master, replica, False))

    def drop_both(self) -> Restore:
        """The replica drops out, and a moment later the master is killed."""
        master, replica = self._pair()
        cut_replication(master, replica, True)
        time.sleep(_DROPOUT_SECONDS)
        master.kill()
        cut_replication(master, replica, False)
        return self._replace(master, replica, lambda: self._restart(master, replica))

    def _pair(self) -> tuple[Redis, Redis]:
        wait_until(self._is_ready, "the servers to be ready for a failover", _PATIENCE_SECONDS)
        master = random.choice(self.masters())
        [replica] = (it for it in self.nodes if it.client.info("replication").get("master_port") == master.port)
        # A replica may acknowledge its resync a second before it gets any write. Until then the master is alone.
        written = master.client.info("replication")["master_repl_offset"]
        wait_until(lambda: _acknowledged(master) > written, "the replica to join", _PATIENCE_SECONDS)
        time.sleep(_NOTICE_SECONDS)
        return master, replica

    def _replace(self, master: Redis, replica: Redis, bring_back: Callable[[], None]) -> Restore:
        self._notice_loss(replica)
        wait_until(lambda: servers.is_master(replica), "the promotion", _PATIENCE_SECONDS)

        def restore() -> None:
            bring_back()
            self._demote(master, replica)
            wait_until(lambda: servers.is_in_step(master), "the old master to follow", _PATIENCE_SECONDS)

        return restore

    def isolate(self, master: Redis, replica: Redis, is_cut_off: bool) -> None:
        master.client.execute_command("ACL SETUSER default +@all", *_SUPERVISION * is_cut_off)
        cut_replication(master, replica, is_cut_off)

    def _restart(self, old: Redis, new: Redis) -> None:
        old.start("--replicaof", "127.0.0.1", new.port)

    def _is_ready(self) -> bool:
        return sum(map(servers.is_in_step, self.nodes)) == len(self.nodes) // 2

    @abstractmethod
    def promote(self, replica: Redis) -> None: ...

    def _notice_loss(self, replica: Redis) -> None:  # noqa: B027
        """Sentinel and Cluster do this by themselves."""

    def _demote(self, old: Redis, new: Redis) -> None:  # noqa: B027
        """Sentinel and Cluster do this by themselves."""


class BehindOneAddress(Failovers):
    """As an operator or a managed service does it."""

    def __init__(self, nodes: list[Redis], address: Wire) -> None:
        super().__init__(nodes)
        self._address = address

    def promote(self, replica: Redis) -> None:
        replica.client.replicaof("NO", "ONE")
        self._address.redis_port = replica.port

    def _notice_loss(self, replica: Redis) -> None:
        self.promote(replica)

    def _demote(self, old: Redis, new: Redis) -> None:
        old.client.replicaof("127.0.0.1", new.port)


class BySentinel(Failovers):
    def __init__(self, nodes: list[Redis], watcher: Redis) -> None:
        super().__init__(nodes)
        self._watcher = watcher

    def _is_ready(self) -> bool:
        is_calm = self._watcher.client.sentinel_master("main")["flags"] == "master"
        return super()._is_ready() and is_calm and servers.promotable_replicas(self._watcher) > 0

    def promote(self, replica: Redis) -> None:
        wait_until(lambda: self._watcher.client.sentinel_failover("main"), "the sentinel to begin")


class ByCluster(Failovers):
    def _is_ready(self) -> bool:
        return super()._is_ready() and all(map(servers.sees_whole_cluster, self.nodes))

    def promote(self, replica: Redis) -> None:
        # Without FORCE, the old master pauses until its replica has caught up.
        replica.client.execute_command("CLUSTER FAILOVER", *random.choice([(), ("FORCE",)]))

    def isolate(self, master: Redis, replica: Redis, is_cut_off: bool) -> None:
        for node in self.nodes:
            node.bus.cuts_off = lambda host, node=node: is_cut_off and (node is master or host == master.source)
        super().isolate(master, replica, is_cut_off)

    def _restart(self, old: Redis, new: Redis) -> None:
        old.start()


def _acknowledged(master: Redis) -> int:
    """Its replica's offset."""
    return int(master.client.info("replication").get("slave0", {}).get("offset", 0))


def cut_replication(master: Redis, replica: Redis, is_cut: bool) -> None:
    """By giving the replica a login that its master does not know."""
    replica.client.config_set("masteruser", "nobody" * is_cut, "masterauth", "wrong" * is_cut)
    replica.client.config_rewrite()  # a sentinel may have saved the wrong login
    if is_cut:
        master.client.client_kill_filter(_type="slave")  # the oldest redis-py knows no "replica"
