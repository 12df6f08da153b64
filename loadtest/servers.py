"""Servers on loopback, for the load tests and the test suite. Each stops when its `with` block ends."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import httpx
import redis

from .waiting import wait_until
from .wire import Wire

PERSISTENT = ("--appendonly", "yes", "--appendfsync", "no")  # outlasts a kill of the process, and syncs nothing
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")

# Below the ports that the kernel gives to outgoing connections, which could take one before its server starts.
_PORTS = range(10_000, 32_000)
_turns = count(secrets.randbelow(len(_PORTS)))  # each process starts elsewhere


def free_port() -> int:
    for _ in _PORTS:
        port = _PORTS[next(_turns) % len(_PORTS)]
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


class Process:
    """A process group of its own, so that a kill reaches its workers and nothing else."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command = [str(part) for part in command]
        self.log = log
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("AFTERPULL_")}
        self._env |= env or {}

    def start(self, *more_arguments: object) -> Self:
        command = [*self.command, *map(str, more_arguments)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self._env, start_new_session=True)
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_up(), f"{self.command[0]} to start")
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.command[0]} did not start:\n{self.log.read_text()[-2000:]}")
        except BaseException:
            self.kill()
            raise
        return self

    def is_up(self) -> bool:
        return True

    def processor_seconds(self) -> float:
        """Linux only."""
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.kill()


class WebServer(Process):
    def __init__(self, command: Sequence[object], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__([*command, "--port", self.port], folder / f"web-{self.port}.log", env)

    def is_up(self) -> bool:
        return httpx.get(f"{self.url}/healthz", verify=False).is_success  # plain HTTP: skip loading certificates


class Service(WebServer):
    def __init__(
        self, folder: Path, store: str, *flags: object, env: Mapping[str, str] | None = None, prefix: Sequence[str] = ()
    ) -> None:
        command = [*prefix, sys.executable, "-m", "afterpull", "serve", "--store", store, *flags]
        super().__init__(command, folder, {"TMPDIR": str(folder), **(env or {})})


class Redis(Process):
    # Of a cluster's node: the way in for the other nodes, and the address that its own connections come from.
    bus: Wire
    source: str

    def __init__(self, folder: Path, *options: object, config: str = "", **login: Any) -> None:
        """`{port}` in `config` stands for the port. `login` is for our own `client`."""
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client: Any = redis.Redis("127.0.0.1", self.port, socket_timeout=60, retry=None, protocol=2, **login)
        home = folder / f"redis-{self.port}"
        home.mkdir()
        settings = f'bind 127.0.0.1\nport {self.port}\ndir "{home}"\n' + config.replace("{port}", str(self.port))
        (home / "redis.conf").write_text(
            settings + ("" if "--sentinel" in options else '\nsave ""\nrepl-diskless-sync-delay 0\n')
        )
        super().__init__(["redis-server", home / "redis.conf", *options], home / "log")

    def is_up(self) -> bool:
        return bool(self.client.ping())


@contextmanager
def cluster(folder: Path, config: str = "", masters: int = 3, **login: Any) -> Iterator[list[Redis]]:
    """The masters, then their replicas in the same order."""
    config += "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-announce-ip 127.0.0.1\n"
    config += "protected-mode no\n"  # it would take the nodes' own loopback addresses for foreign ones
    with ExitStack() as stack:
        nodes = []
        for number in range(2 * masters):
            bus, source = stack.enter_context(Wire(free_port()).serving()), f"127.0.0.{number + 2}"
            ports = ("--cluster-port", bus.redis_port, "--cluster-announce-bus-port", bus.port)
            sources = ("--bind-source-addr", source) * (sys.platform == "linux")
            nodes.append(stack.enter_context(Redis(folder, *ports, *sources, config=config, **login)))
            nodes[-1].bus, nodes[-1].source = bus, source
        for number, node in enumerate(nodes):
            node.client.execute_command("CLUSTER SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(nodes[:masters]):
            node.client.execute_command(
                "CLUSTER ADDSLOTSRANGE", number * 16384 // masters, (number + 1) * 16384 // masters - 1
            )
        for node in nodes[1:]:
            nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", node.port, node.bus.port)
        for master, replica in zip(nodes[:masters], nodes[masters:], strict=True):
            follow = ("CLUSTER REPLICATE", master.client.execute_command("CLUSTER MYID"))
            wait_until(lambda node=replica, follow=follow: node.client.execute_command(*follow), "the nodes to meet")
        wait_until(lambda: all(map(sees_whole_cluster, nodes)) and all(map(is_in_step, nodes[masters:])), "the cluster")
        for master in nodes[:masters]:
            _wait_for_replicas(master, 1)
        yield nodes


@contextmanager
def replicated(folder: Path, *options: object, replicas: int = 1, **more: Any) -> Iterator[list[Redis]]:
    """A master, then its replicas."""
    with ExitStack() as stack:
        nodes = [stack.enter_context(Redis(folder, *options, **more)) for _ in range(1 + replicas)]
        for replica in nodes[1:]:
            replica.client.replicaof("127.0.0.1", nodes[0].port)
        wait_until(lambda: all(map(is_in_step, nodes[1:])), "the replicas")
        _wait_for_replicas(nodes[0], replicas)
        yield nodes


@contextmanager
def sentinel(
    folder: Path, config: str = "", data: str = "", watch: str = "", replicas: int = 1, **login: Any
) -> Iterator[list[Redis]]:
    """A master called `main`, its replicas, and a sentinel. `config` is for all; `data` and `watch`, for each kind."""
    with replicated(folder, replicas=replicas, config=config + data, **login) as nodes:
        config += f"sentinel monitor main 127.0.0.1 {nodes[0].port} 1\nsentinel down-after-milliseconds main 1000\n"
        with Redis(folder, "--sentinel", config=config + watch, **login) as watcher:
            wait_until(lambda: promotable_replicas(watcher) == replicas, "the sentinel")
            yield [*nodes, watcher]


def _wait_for_replicas(master: Redis, count: int) -> None:
    """A replica whose link is up gets writes only after its first acknowledgement."""
    master.client.flushall()
    master.client.wait(count, 10_000)


def promotable_replicas(watcher: Redis) -> int:
    return sum(
        it["master-link-status"] == "ok" and it["flags"] == "slave" for it in watcher.client.sentinel_slaves("main")
    )


def is_master(node: Redis) -> bool:
    return bool(node.client.info("replication")["role"] == "master")


def is_in_step(replica: Redis) -> bool:
    return bool(replica.client.info("replication").get("master_link_status") == "up")


def sees_whole_cluster(node: Redis) -> bool:
    replicas = sum("slave" in seen["flags"] for seen in node.client.execute_command("CLUSTER NODES").values())
    info = node.client.execute_command("CLUSTER INFO")
    return replicas == int(info["cluster_size"]) and info["cluster_state"] == "ok"
