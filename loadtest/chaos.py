"""Faults under load, then an audit: `python -m loadtest.chaos redis|sqlite [--small-disk FOLDER]`. Linux only."""

import argparse
import os
import random
import resource
import select
import signal
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from . import servers
from .workload import Workload

Fault = Callable[[], None]
_OUTAGE_SECONDS = 1.0


class Wire(socketserver.ThreadingTCPServer):
    """Stands between the service and Redis, to cut a connection once Redis has answered a commit."""

    daemon_threads = True

    def __init__(self, redis_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        self.redis_port = redis_port
        self._cuts = 0

    @contextmanager
    def serving(self) -> Iterator["Wire"]:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def cut_after_commits(self) -> None:
        self._cuts = 5
        servers.wait_until(lambda: self._cuts <= 0, "commits to cut")

    def finish_request(self, worker: socket.socket, address: object) -> None:  # type: ignore[override]
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.redis_port)) as redis:
            committing = False
            while data := (sender := select.select([worker, redis], [], [])[0][0]).recv(1 << 16):
                if sender is worker:
                    committing |= b'"put":' in data
                elif committing and self._cuts > 0 and data.startswith(b"*"):
                    self._cuts -= 1
                    return
                else:
                    committing = False
                (redis if sender is worker else worker).sendall(data)


def workers_of(service: servers.Service) -> list[int]:
    pid = service.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()]


def process_faults(service: servers.Service) -> list[Fault]:
    def kill_a_worker() -> None:
        os.kill(random.choice(workers_of(service)), signal.SIGKILL)

    def kill_the_service() -> None:
        service.kill()
        service.start()

    return [kill_a_worker, kill_the_service]


@contextmanager
def on_redis(folder: Path) -> Iterator[tuple[servers.Service, list[Fault]]]:
    def kill_redis() -> None:
        redis.kill()
        redis.start()

    def fill_memory() -> None:
        redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 5_000)
        time.sleep(_OUTAGE_SECONDS)
        redis.client.config_set("maxmemory", 0)

    with (
        servers.Redis(folder, *servers.DURABLE) as redis,
        Wire(redis.port).serving() as wire,
        servers.Service(folder, wire.url, "--workers", 2) as service,
    ):
        yield (
            service,
            [wire.cut_after_commits, kill_redis, redis.client.script_flush, fill_memory, *process_faults(service)],
        )


@contextmanager
def on_sqlite(folder: Path, small_disk: Path | None = None) -> Iterator[tuple[servers.Service, list[Fault]]]:
    def refuse_writes() -> None:
        """A full disk as far as it can be had without privileges: no file may pass its first page."""
        workers = workers_of(service)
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

    with (
        TemporaryDirectory(dir=small_disk or folder) as home,
        servers.Service(folder, f"sqlite:///{home}/chaos.db", "--workers", 2) as service,
    ):
        yield service, [fill_the_disk if small_disk else refuse_writes, *process_faults(service)]


def endure(service: servers.Service, faults: Sequence[Fault], count: int, operations: int) -> Workload:
    with Workload(service.url) as workload:
        for fault in islice(cycle(faults), count):
            workload.let_pass(operations // count)
            fault()
        workload.let_pass(50)
    workload.check_nothing_is_lost_or_doubled()
    workload.check_nothing_is_half_done()
    workload.check_the_export_missed_nothing()
    return workload


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["redis", "sqlite"])
    parser.add_argument("--small-disk", type=Path, help="a small file system of its own, which the run will fill")
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=54)
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        setting = on_redis(Path(scratch)) if asked.store == "redis" else on_sqlite(Path(scratch), asked.small_disk)
        with setting as (running, its_faults):
            done = endure(running, its_faults, asked.faults, asked.operations)
    print(f"{done.operations:,} requests, {asked.faults} faults, {done.retries:,} retries: the ledgers match.")
