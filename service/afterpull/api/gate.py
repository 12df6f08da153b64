"""What every request passes through: access, the body's limits, errors and metrics.

The decision routes are called from here directly. FastAPI describes them, but its routing and dependency
layers would cost more than the decision itself.
"""

import logging
from functools import cache
from time import perf_counter
from urllib.parse import quote

import orjson
from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..schema.problems import MEDIA_TYPE, Problem, internal, invalid_field
from ..worker.worker import Worker
from .access import Access
from .bodies import read_body, refuse_unreadable, salvage
from .decisions import route_of

log = logging.getLogger("afterpull")


class Gate:
    def __init__(self, app: ASGIApp, worker: Worker, access: Access) -> None:
        self._app = app
        self._worker = worker
        self._access = access
        self._latency = cache(worker.metrics.requests.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, method, path = perf_counter(), scope["method"], scope["path"]
        direct = route_of(path) if method == "POST" else None
        try:
            headers = dict(scope["headers"])
            self._access.check(method, path, headers)
            body = await read_body(headers, receive)
            if direct:
                try:
                    request = direct.body.model_validate_json(body)
                except ValidationError as error:
                    request = salvage(direct.body, headers, body, error)
                status = await _respond(send, 200, await direct.endpoint(request, self._worker))
            elif path.endswith("/") and path != "/":
                status = await _redirect_without_slash(scope, send)
            else:
                _refuse_slash_in_name(scope)
                if body:
                    refuse_unreadable(headers, body)
                # The server still knows that the method is HEAD, and leaves the body out.
                scope = {**scope, "method": "GET"} if method == "HEAD" else scope
                status = await self._forward(scope, body, receive, send)
        except Problem as problem:
            status = await _refuse(send, problem)
        except Exception:
            log.exception("A request failed")
            status = await _refuse(send, internal()) if direct else 500  # FastAPI has answered already
        route = direct.template if direct else getattr(scope.get("route"), "path", "other")
        self._latency(route, status).observe(perf_counter() - started)

    async def _forward(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> int:
        unread, status = [{"type": "http.request", "body": body}], 500

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive_again, send_and_note)
        return status


def _refuse_slash_in_name(scope: Scope) -> None:
    if scope["path"].startswith("/experiments/"):
        is_nested_put = scope["method"] == "PUT" and scope["path"].count("/") > 2
        if is_nested_put or b"%2f" in scope.get("raw_path", b"").partition(b"?")[0].lower():
            raise invalid_field("name", "an experiment's name cannot have a slash in it.")


async def _redirect_without_slash(scope: Scope, send: Send) -> int:
    """The address is relative, so it keeps the scheme and the prefix that the caller used."""
    path, query = scope["path"].rstrip("/"), scope["query_string"]
    address = "../" * (len(scope["path"]) - len(path)) + quote(path.rpartition("/")[2])
    return await _respond(
        send, 307, None, b"application/json", (b"location", address.encode() + b"?" * bool(query) + query)
    )


async def _refuse(send: Send, problem: Problem) -> int:
    extra = [(name.encode(), value.encode()) for name, value in problem.headers().items()]
    return await _respond(send, problem.status, problem.document(), MEDIA_TYPE.encode(), *extra)


async def _respond(
    send: Send, status: int, content: object, media_type: bytes = b"application/json", *extra: tuple[bytes, bytes]
) -> int:
    body = orjson.dumps(content)
    headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), *extra]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status
