"""A proxy in front of a Redis port that can add a delay, lose replies, cut callers off, or lead to another server."""

import select
import socket
import socketserver
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .waiting import wait_until

DISTANCE_SECONDS = 0.002  # a round trip between two zones of a cloud


class Wire(socketserver.ThreadingTCPServer):
    """Changing `redis_port` moves only new connections, as a change of DNS does."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, redis_port: int, delay: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.redis_port = redis_port
        self.cuts_off: Callable[[str], bool] = lambda host: False
        self._delay = delay
        self._cuts = 0

    @contextmanager
    def serving(self) -> Iterator["Wire"]:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def cut_after_commits(self) -> None:
        """Cut a few connections once Redis has answered a commit."""
        self._cuts = 5
        wait_until(lambda: self._cuts <= 0, "commits to cut")

    def finish_request(self, caller: socket.socket, address: tuple[str, int]) -> None:  # type: ignore[override]
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.redis_port)) as redis:
            for end in (caller, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            committing, on_the_way = False, deque[tuple[float, bytes]]()
            while True:
                while on_the_way and on_the_way[0][0] <= time.monotonic():
                    redis.sendall(on_the_way.popleft()[1])
                patience = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
                for sender in select.select([caller, redis], [], [], patience)[0]:
                    if not (data := sender.recv(1 << 16)) or self.cuts_off(address[0]):
                        return
                    if sender is caller:
                        committing |= b'"put":' in data
                        on_the_way.append((time.monotonic() + self._delay, data))
                    elif committing and self._cuts > 0 and data.startswith(b"*"):
                        self._cuts -= 1
                        return
                    else:
                        committing = False
                        caller.sendall(data)
