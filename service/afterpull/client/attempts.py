"""When to try a call again, and what an answer means. No I/O, so both clients share it."""

import logging
import random
import time
from collections.abc import Iterator
from typing import Generic, NamedTuple

import httpx

from .calls import Call, Result
from .results import ApiError, UnavailableError

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
log = logging.getLogger("afterpull.client")


class Attempt(NamedTuple):
    pause: float
    timeout: float


class Attempts(Generic[Result]):
    def __init__(self, call: Call[Result], timeout: float, retries: int) -> None:
        self._call = call
        self._timeout = timeout
        self._retries = retries if call.repeatable else 0
        self._cause = ""
        self._retry_after = 0.0

    def __iter__(self) -> Iterator[Attempt]:
        """A page is waiting for a call with a fallback, so all of its attempts share one timeout."""
        hurried, started = self._call.fallback is not None, time.monotonic()
        yield Attempt(0.0, self._timeout)
        for retry in range(self._retries):
            pause = _FIRST_PAUSE * 2 ** min(retry, 10) * random.uniform(0.5, 1.5)
            pause = min(pause if hurried else max(pause, self._retry_after), _LONGEST_PAUSE)
            timeout = self._timeout - (time.monotonic() - started + pause) if hurried else self._timeout
            if timeout <= 0:
                return
            yield Attempt(pause, timeout)

    def failed(self, error: Exception) -> None:
        self._cause = f"{type(error).__name__}: {error}".removesuffix(": ")

    def is_final(self, response: httpx.Response) -> bool:
        if response.status_code < 500 and response.status_code not in (408, 429):
            return True
        wait = response.headers.get("retry-after", "")
        self._cause, self._retry_after = str(_error(response)), float(wait) if wait.isdecimal() else 0.0
        return False

    def result(self, response: httpx.Response) -> Result:
        if not response.is_success:
            error = _error(response)
            # A proxy's own answer is an outage. An item that is out of stock, or not yet an arm, is a routine race.
            is_routine = error.kind == "unknown" or (error.kind == "invalid" and error.detail.startswith("eligible"))
            if self._call.fallback is None or not is_routine:
                raise error
            self._cause = str(error)
            return self.give_up()
        try:
            return self._call.read(response.json() if response.content else None)
        except (ValueError, LookupError, TypeError):
            self._cause = "the answer is not one of afterpull's; check the URL"
            return self.give_up()

    def give_up(self) -> Result:
        if self._call.fallback is None:
            raise UnavailableError(f"afterpull did not answer {self._call.method} {self._call.path}: {self._cause}")
        log.warning("Serving the fallback arm: %s", self._cause)
        return self._call.fallback


def _error(response: httpx.Response) -> ApiError:
    if not response.headers.get("content-type", "").startswith("application/problem+json"):
        return ApiError(response.status_code, "unknown", response.reason_phrase)
    problem = response.json()
    return ApiError(response.status_code, problem.get("type", "").rpartition(":")[2], problem.get("detail", ""))
