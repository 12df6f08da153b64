"""A yardstick: a bare ASGI callable that returns a constant."""

from typing import Any

_START = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"application/json"), (b"content-length", b"2")],
}


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    await receive()
    await send(_START)
    await send({"type": "http.response.body", "body": b"{}"})
