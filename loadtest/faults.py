"""Stores of each kind, and what can go wrong with them. Linux only."""

import os
import random
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from . import failovers, servers
from .wire import DISTANCE_SECONDS, Wire

Fault = Callable[[], Callable[[], None] | None]  # a failover returns at the promotion, with what restores the old node
_OUTAGE_SECONDS = 1.0


class Setting(NamedTuple):
    replicas: list[servers.Service]
    faults: list[Fault]


def children_of(service: servers.Service) -> list[int]:
    threads = Path(f"/proc/{service.process.pid}/task").iterdir()
    return [int(child) for thread in threads for child in (thread / "children").read_text().split()]


def workers_of(service: servers.Service) -> list[int]:
    found = []
    for child in children_of(service):
        with suppress(OSError):
            found += [child] * (b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes())
    return found


@contextmanager
def _served(folder: Path, store: str, faults: list[Fault]) -> Iterator[Setting]:
    """Two replicas of the service, of which the first has two workers."""

    def kill_a_worker() -> None:
        servers.wait_until(lambda: len(workers_of(first)) == 2, "both workers")
        os.kill(random.choice(workers_of(first)), signal.SIGKILL)

    def kill_a_replica() -> None:
        second.kill()
        second.start()

    def freeze_a_replica() -> None:
        second.signal(signal.SIGSTOP)
        time.sleep(_OUTAGE_SECONDS)
        second.signal(signal.SIGCONT)

    with servers.Service(folder, store, "--workers", 2) as first, servers.Service(folder, store) as second:
        yield Setting([first, second], [*faults, kill_a_worker, kill_a_replica, freeze_a_replica])


def _of_any_redis(masters: Callable[[], list[servers.Redis]]) -> list[Fault]:
    def fill_memory() -> None:
        client = random.choice(masters()).client
        client.config_set("maxmemory", 1)
        time.sleep(_OUTAGE_SECONDS)
        client.config_set("maxmemory", 0)

    def lose_scripts() -> None:
        random.choice(masters()).client.script_flush()

    def cut_connections() -> None:
        random.choice(masters()).client.client_kill_filter(_type="normal", skipme=True)

    return [fill_memory, lose_scripts, cut_connections]


def _of_replicated(group: failovers.Failovers) -> list[Fault]:
    return [*group.faults, *_of_any_redis(group.masters)]


@contextmanager
def on_redis(folder: Path) -> Iterator[Setting]:
    def kill_redis() -> None:
        redis.kill()
        redis.start()

    with (
        servers.Redis(folder, *servers.DURABLE) as redis,
        Wire(redis.port, DISTANCE_SECONDS).serving() as wire,
        _served(folder, wire.url, [wire.cut_after_commits, kill_redis, *_of_any_redis(lambda: [redis])]) as setting,
    ):
        yield setting


@contextmanager
def on_replicated(folder: Path) -> Iterator[Setting]:
    """One Redis with a replica, behind an address that follows the master."""
    with servers.replicated(folder) as nodes, Wire(nodes[0].port, DISTANCE_SECONDS).serving() as wire:
        faults = [wire.cut_after_commits, *_of_replicated(failovers.BehindOneAddress(nodes, wire))]
        with _served(folder, wire.url, faults) as setting:
            yield setting


@contextmanager
def on_sentinel(folder: Path) -> Iterator[Setting]:
    with servers.sentinel(folder, watch="sentinel failover-timeout main 5000\n") as (*nodes, watcher):
        url = f"redis+sentinel://127.0.0.1:{watcher.port}/main"
        with _served(folder, url, _of_replicated(failovers.BySentinel(nodes, watcher))) as setting:
            yield setting


@contextmanager
def on_cluster(folder: Path) -> Iterator[Setting]:
    with servers.cluster(folder, "cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n") as nodes:
        url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes)
        with _served(folder, url, _of_replicated(failovers.ByCluster(nodes))) as setting:
            yield setting


@contextmanager
def on_sqlite(folder: Path, small_disk: Path | None = None) -> Iterator[Setting]:
    def refuse_writes() -> None:
        """A full disk as far as it can be had without privileges: no file may pass its first page."""
        workers = [*workers_of(setting.replicas[0]), setting.replicas[1].process.pid]
        for limit, pause in ((4096, _OUTAGE_SECONDS), (resource.RLIM_INFINITY, 0)):
            for worker in workers:
                resource.prlimit(worker, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(pause)

    def fill_the_disk() -> None:
        with suppress(OSError), (filler := Path(home, "filler")).open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        time.sleep(5 * _OUTAGE_SECONDS)  # long enough for the write-ahead log to use up the room that it has
        filler.unlink()

    with ExitStack() as stack:
        home = stack.enter_context(TemporaryDirectory(dir=small_disk or folder))
        faults: list[Fault] = [fill_the_disk if small_disk else refuse_writes]
        setting = stack.enter_context(_served(folder, f"sqlite:///{home}/chaos.db", faults))
        yield setting


SETTINGS = {
    "redis": on_redis,
    "replicated": on_replicated,
    "sentinel": on_sentinel,
    "cluster": on_cluster,
    "sqlite": on_sqlite,
}
