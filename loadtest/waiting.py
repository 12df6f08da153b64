"""Waiting for a server to reach some state."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx
import redis


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, redis.RedisError):
            if condition():
                return
        time.sleep(0.05)
    raise TimeoutError(f"Gave up waiting for {what}.")
