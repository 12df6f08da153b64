"""The sync client's connections, and what the async client's have in common with them.

httpcore never frees a connection whose request gives up while it is being handed one, and enough of those fill its
pool for good. So requests wait for their turn here, and never in its queue.
"""

import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

import httpx

from .calls import Call

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

DEFAULT_LIMITS = httpx.Limits(max_connections=100)  # as many as httpx allows


class Pool:
    """The connections of one process."""

    def __init__(self, url: str, key: str | None, options: Mapping[str, Any]) -> None:
        self.http = with_key(httpx.Client(base_url=url, **options), key)
        self._turns = threading.Semaphore(pool_size(options))

    def send(self, call: Call[Any], content: bytes | None, timeout: float) -> httpx.Response:
        """httpx's time-outs leave out name lookups and start anew with each packet. A waiting page needs a real one."""
        request, started = request_for(self.http, call, content, timeout), time.monotonic()
        if not self._turns.acquire(timeout=timeout):
            raise httpx.PoolTimeout("every connection is in use")
        answer: Future[httpx.Response] = Future()
        if call.fallback is None:
            self._send_in_turn(request, answer)
            return answer.result()
        try:
            # Not an executor, which takes no work once the main thread has ended.
            threading.Thread(target=self._send_in_turn, args=(request, answer), name="afterpull", daemon=True).start()
        except RuntimeError:  # the process can start no more threads
            self._send_in_turn(request, answer)
        return answer.result(timeout - (time.monotonic() - started))

    def _send_in_turn(self, request: httpx.Request, answer: Future[httpx.Response]) -> None:
        try:
            answer.set_result(self.http.send(request))
        except Exception as error:
            answer.set_exception(error)
        finally:
            self._turns.release()


def pool_size(options: Mapping[str, Any]) -> int:
    return options.get("limits", DEFAULT_LIMITS).max_connections or sys.maxsize


def with_key(http: Http, key: str | None) -> Http:
    http.headers.update({"authorization": f"Bearer {key}"} if key else {})
    return http


def request_for(http: Http, call: Call[Any], content: bytes | None, timeout: float) -> httpx.Request:
    headers = call.headers if content is None else {"content-type": "application/json", **call.headers}
    return http.build_request(
        call.method, str(call.path), content=content, params=call.query, headers=headers, timeout=timeout
    )
