"""A decision request that is answered without ASGI, whose messages would cost a quarter of a select."""

import asyncio

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from ..api.bodies import Headers
from ..api.decisions import ROUTES, Route
from ..api.gate import Reply

_ROUTES = {path.encode(): route for path, route in ROUTES.items()}
_LARGEST_BODY = 65_536  # beyond this, uvicorn stops reading until the application asks for more


def direct_route(url: bytes, headers: Headers) -> Route | None:
    """Of a POST, if it is of the usual kind: a small body of a stated length, sent without waiting."""
    is_usual = 0 < int(headers.get(b"content-length", 0)) <= _LARGEST_BODY and b"expect" not in headers
    return _ROUTES.get(url) if is_usual else None


class DirectCycle:
    """In the place of uvicorn's `RequestResponseCycle`, with the attributes that its protocol uses."""

    task: asyncio.Task[None]
    body = b""
    keep_alive = more_body = True
    response_started = response_complete = disconnected = False
    message_event = asyncio.Event()  # nothing waits for it

    def __init__(self, route: Route, headers: Headers) -> None:
        self.route, self.headers = route, headers

    def encoded(self, reply: Reply, default_headers: list[tuple[bytes, bytes]]) -> bytes:
        lines = map(b": ".join, default_headers + reply.headers)
        end = b"\r\n\r\n" if self.keep_alive else b"\r\nconnection: close\r\n\r\n"
        return b"".join((STATUS_LINE[reply.status], b"\r\n".join(lines), end, reply.body))
