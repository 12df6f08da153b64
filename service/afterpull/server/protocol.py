"""HTTP/1.1 with the two limits that uvicorn's parser lacks, no upgrades, and one packet for each small answer."""

import asyncio
from contextlib import suppress
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..api.gate import Gate
from ..schema import limits
from .direct import DirectCycle, direct_route

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
_INVALID = "Invalid HTTP request received."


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

    The parser skips the body of a request that offers an upgrade, as Java's client and `curl --http2` do. Such a
    request is parsed a second time, without the offer.

    An ordinary decision request on an idle connection goes straight to the gate. All others go through ASGI.
    """

    _head_bytes: int | None = 0  # received of a request's head; None once that is complete
    _is_half_sent = False
    _offers_upgrade = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        self._socket, self._joining = transport, _JoiningTransport(transport)
        self._gate = self.app if isinstance(self.app, Gate) and not self.access_log else None
        super().connection_made(cast(asyncio.Transport, self._joining))
        self._start_timer(self.config.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        unread: bytes | memoryview = data
        try:
            while unread:
                unread = self._parse(unread)
        except (HttpParserError, HttpParserUpgrade):  # CONNECT is an upgrade even without the header
            self.logger.warning(_INVALID)
            self.send_400_response(_INVALID)
        if self._is_half_sent and self._timer is None:
            self._start_timer(limits.REQUEST_SECONDS)

    def on_message_begin(self) -> None:
        self._is_half_sent = True
        self._stop_timer()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._offers_upgrade = self.parser.should_upgrade()
        if self._offers_upgrade:
            return
        if self._may_answer_directly() and (route := direct_route(self.url, headers := dict(self.headers))):
            self.cycle = cast(Any, DirectCycle(route, headers))
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self._offers_upgrade:
            return
        self._head_bytes, self._is_half_sent = 0, False
        self._stop_timer()
        if isinstance(cycle := cast(object, self.cycle), DirectCycle):
            cycle.task = task = self.loop.create_task(self._answer_directly(cycle))
            self.tasks.add(task)  # a shutdown waits for these
        else:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()  # the answer to HEAD has no body
        super().on_response_complete()

    def _may_answer_directly(self) -> bool:
        parser, is_idle = self.parser, self.cycle is None or self.cycle.response_complete
        is_usual = parser.get_method() == b"POST" and parser.get_http_version() == "1.1" and parser.should_keep_alive()
        return is_usual and is_idle and self._gate is not None and not self.flow.write_paused

    async def _answer_directly(self, cycle: DirectCycle) -> None:
        assert self._gate
        try:
            reply = await self._gate.answer(cycle.route, cycle.headers, cycle.body)
        except BaseException:
            self._socket.close()
            raise
        finally:
            self.tasks.discard(cycle.task)
        cycle.response_complete = True
        if not self._socket.is_closing():
            self._socket.write(cycle.encoded(reply, self.server_state.default_headers))
        if not cycle.keep_alive:
            self._socket.close()
        super().on_response_complete()

    def _parse(self, data: bytes | memoryview) -> bytes | memoryview:
        """Parse up to the limit of a head or to an offer of an upgrade, and return the rest."""
        piece = data
        if self._head_bytes is not None:
            piece = data[: limits.HEADER_BYTES - self._head_bytes]
            self._head_bytes += len(piece)
        try:
            self.parser.feed_data(piece)
        except HttpParserUpgrade as upgrade:
            self._parse_head_without_upgrade()
            return memoryview(data)[upgrade.args[0] :]
        if self._head_bytes == limits.HEADER_BYTES:
            self.transport.write(_TOO_LARGE)
            self.transport.close()
            return b""
        return data[len(piece) :]

    def _parse_head_without_upgrade(self) -> None:
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        # The old parser reads nothing more if the request also asked to close the connection.
        self.parser = HttpRequestParser(self)
        with suppress(AttributeError):  # uvicorn's own setting, which httptools has from 0.6.3
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self.parser.feed_data(b"\r\n".join([start, *headers, b"", b""]))

    def _start_timer(self, seconds: float) -> None:
        self._timer = self.loop.call_later(seconds, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
