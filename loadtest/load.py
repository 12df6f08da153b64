"""Two kinds of load on loopback: as fast as answers come (wrk), and at a set rate whatever comes."""

import select
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import orjson

KEY = "a-key-for-the-load-test"
CONNECTIONS = 64
_OPEN_LOOP_CONNECTIONS = 256


def top_rate(port: int, lines: Path, seconds: int, connections: int = CONNECTIONS, *, floods: bool = False) -> float:
    """Requests per second, with `lines` as post.lua reads them. Unless it `floods`, any answer but a 2xx fails it."""
    script = Path(__file__).with_name("post.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", "-s", str(script)]
    command += [f"http://127.0.0.1:{port}", "--", KEY, str(lines)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    requests, microseconds, failed = map(int, output.splitlines()[-1].split())
    if failed and not floods:
        raise RuntimeError(f"{failed} of {requests} requests failed.")
    return requests / microseconds * 1e6


def latencies(port: int, path: str, bodies: Iterator[object], rate: float, seconds: int) -> np.ndarray:
    """Seconds, under Poisson arrivals. Each counts from when the request was due, so a stall is not hidden."""
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(_OPEN_LOOP_CONNECTIONS)
        ]
        gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
        requests = [request_of(path, next(bodies)) for _ in gaps]
        due = (time.perf_counter() + 0.3 + gaps.cumsum())[::-1].tolist()
        waiting: dict[socket.socket, float] = {}
        measured = []
        while due or waiting:
            while due and idle and due[-1] <= time.perf_counter():
                waiting[connection := idle.pop()] = due.pop()
                connection.send(requests.pop())
            pause = max(due[-1] - time.perf_counter(), 0) if due and idle else 10
            if not (ready := select.select(waiting, [], [], pause)[0]) and not (due and idle):
                raise TimeoutError(f"Requests to {path} got no answer.")
            for connection in ready:
                answer = connection.recv(4096)
                if not answer or (answer.startswith(b"HTTP") and not answer.startswith(b"HTTP/1.1 200")):
                    raise RuntimeError(f"A request to {path} failed: {answer!r}")
                if answer.endswith(b"}"):
                    measured.append(time.perf_counter() - waiting.pop(connection))
                    idle.append(connection)
    return np.array(measured)


def request_of(path: str, body: object) -> bytes:
    content = orjson.dumps(body)
    return (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {KEY}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    ).encode() + content
