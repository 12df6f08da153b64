"""HTTP/1.1 with the two limits that uvicorn's parser lacks, and one packet for each small answer."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..schema import limits

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class _JoiningTransport:
    """uvicorn writes a response's head and its body apart. Sent together, they take one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if self._head or not data.startswith(b"HTTP/1.1 200"):
            data, self._head = self._head + data, b""
            self._transport.write(data)
        else:
            self._head = data

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose headers are too large, or whose request stays half sent.

    A request that arrives in one piece, as nearly all do, sets no timer.
    """

    _head_bytes: int | None = 0  # received of a request's head; None once that is complete
    _is_half_sent = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))
        self._start_timer(self.config.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            end = data.find(b"\r\n\r\n")
            self._head_bytes += len(data) if end < 0 else end
            if self._head_bytes > limits.HEADER_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
                return
        super().data_received(data)
        if self._is_half_sent and self._timer is None:
            self._start_timer(limits.REQUEST_SECONDS)

    def on_message_begin(self) -> None:
        self._is_half_sent = True
        self._stop_timer()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_half_sent = 0, False
        self._stop_timer()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()  # the answer to HEAD has no body
        super().on_response_complete()

    def _start_timer(self, seconds: float) -> None:
        self._timer = self.loop.call_later(seconds, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
