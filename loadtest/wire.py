"""A proxy between the service and Redis that can lose replies, or lead to another server."""

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import servers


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
