"""When to try a call again, and what an answer means. No I/O, so both clients share it."""

import logging
import random
import time
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple

import httpx

from .calls import Call, Result
from .certificates import strict_check_advice
from .results import ApiError, UnavailableError

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_OUR_PROBLEMS = "urn:afterpull:problem:"
_FOREIGN = "unknown"  # the kind of an answer that a proxy or a gateway wrote
_VISITOR_FIELDS = ("context", "eligible", "candidates", "unit", "request_id")
_WITHOUT_STRICT_CHECK = (
    "Or pass the client verify=context, where context is an ssl.SSLContext that trusts the authority "
    "and has had context.verify_flags &= ~ssl.VERIFY_X509_STRICT."
)
log = logging.getLogger("afterpull.client")


class Attempt(NamedTuple):
    pause: float
    timeout: float


class Attempts(Generic[Result]):
    def __init__(self, call: Call[Result], timeout: float, retries: int, proxy_advice: str) -> None:
        self._call = call
        self._timeout = timeout
        self._retries = retries if call.repeatable else 0
        self._proxy_advice = proxy_advice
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
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        if advice := strict_check_advice(error):
            cause = _sentences(cause, advice, _WITHOUT_STRICT_CHECK)
        self._cause = _sentences(cause, self._proxy_advice)

    def is_final(self, response: httpx.Response) -> bool:
        if response.status_code < 500 and response.status_code not in (408, 429):
            return True
        wait = response.headers.get("retry-after", "")
        self._cause, self._retry_after = str(self._error(response)), float(wait) if wait.isdecimal() else 0.0
        return False

    def result(self, response: httpx.Response) -> Result:
        if not response.is_success:
            return self.refused(self._error(response))
        try:
            return self._call.read(response.json() if response.content else None)
        except (ValueError, LookupError, TypeError):
            self._cause = _sentences("the answer is not one of afterpull's; check the URL", self._proxy_advice)
            return self.give_up()

    def refused(self, error: ApiError) -> Result:
        """The fallback covers an outage and one visitor's data, but not a mistake that would fail for every visitor."""
        is_visitors = error.kind == "too_large" or (error.kind == "invalid" and error.field in _VISITOR_FIELDS)
        if self._call.fallback is None or not (is_visitors or error.kind == _FOREIGN):
            raise error
        self._cause = str(error)
        return self.give_up()

    def give_up(self) -> Result:
        if self._call.fallback is None:
            raise UnavailableError(f"afterpull did not answer {self._call.method} {self._call.path}: {self._cause}")
        log.warning("Serving the fallback arm: %s", self._cause)
        return self._call.fallback

    def _error(self, response: httpx.Response) -> ApiError:
        problem = _problem(response)
        match problem:
            case {"type": str(kind), "detail": str(detail)} if kind.startswith(_OUR_PROBLEMS):
                return ApiError(response.status_code, kind.removeprefix(_OUR_PROBLEMS), detail, problem.get("field"))
            case {"detail": str(words)} | {"title": str(words)}:
                detail = words
            case _:
                detail = response.reason_phrase
        return ApiError(response.status_code, _FOREIGN, _sentences(detail, self._proxy_advice))


def _problem(response: httpx.Response) -> Any:
    is_problem = response.headers.get("content-type", "").startswith("application/problem+json")
    try:
        return response.json() if is_problem else None
    except ValueError:
        return None


def _sentences(*parts: str) -> str:
    *leading, last = [part for part in parts if part] or [""]
    return " ".join([*(part.removesuffix(".") + "." for part in leading), last])
