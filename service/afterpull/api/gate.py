"""What every request passes through: access, the body's limits, errors and metrics.

The decision routes are called from here directly. FastAPI describes them, but its routing and dependency
layers would cost more than the decision itself.
"""

import logging
from functools import cache
from time import perf_counter
from typing import NamedTuple
from urllib.parse import quote

import orjson
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..schema.problems import MEDIA_TYPE, Problem, internal, invalid_field
from ..worker.worker import Worker
from . import ofrep
from .access import Access
from .bodies import Headers, read_body, refuse_unreadable, require_json, salvage
from .decisions import Route, route_of
from .routing import KEY
from .scope import require_route

log = logging.getLogger("afterpull")


class Reply(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Gate:
    def __init__(self, app: ASGIApp, worker: Worker, access: Access) -> None:
        self._app = app
        self._worker = worker
        self._access = access
        self._latency = cache(worker.metrics.requests.labels)

    async def answer(self, route: Route, headers: Headers, body: bytes) -> Reply:
        """For a server that has read a whole decision request by itself."""
        started = perf_counter()
        try:
            key = self._access.check("POST", route.template, headers)
            require_json(headers, body)
            reply = _reply(200, await route.endpoint(_parsed(route, headers, body), self._worker, key))
        except Exception as error:
            reply = _refusal(error)
        self._latency(route.template, reply.status).observe(perf_counter() - started)
        return reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, method, path = perf_counter(), scope["method"], scope["path"]
        direct = route_of(path) or ofrep.route_of(path) if method == "POST" else None
        try:
            headers = dict(scope["headers"])
            key = scope[KEY] = self._access.check(method, path, headers)
            await require_route(key, self._worker, path)
            body = await read_body(headers, receive)
            if direct:
                content = await direct.endpoint(_parsed(direct, headers, body), self._worker, key)
                status = await _send(send, _reply(200, content))
            elif path.endswith("/") and path != "/":
                status = await _send(send, _redirection_without_slash(scope))
            else:
                _refuse_slash_in_name(scope)
                if body:
                    refuse_unreadable(headers, body)
                # The server still knows that the method is HEAD, and leaves the body out.
                scope = {**scope, "method": "GET"} if method == "HEAD" else scope
                status = await self._forward(scope, body, receive, send)
        except Exception as error:
            refusal = _refusal(error, ofrep.flag_in(path))
            is_answered = not (direct or isinstance(error, Problem))  # by FastAPI
            status = refusal.status if is_answered else await _send(send, refusal)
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


def _redirection_without_slash(scope: Scope) -> Reply:
    """The address is relative, so it keeps the scheme and the prefix that the caller used."""
    path, query = scope["path"].rstrip("/"), scope["query_string"]
    address = "../" * (len(scope["path"]) - len(path)) + quote(path.rpartition("/")[2])
    return _reply(307, None, b"application/json", (b"location", address.encode() + b"?" * bool(query) + query))


def _parsed(route: Route, headers: Headers, body: bytes) -> BaseModel:
    try:
        return route.body.model_validate_json(body)
    except ValidationError as error:
        return salvage(route.body, headers, body, error)


def _refusal(error: Exception, flag: str | None = None) -> Reply:
    if not isinstance(problem := error, Problem):
        log.error("A request failed", exc_info=error)
        problem = internal()
    extra = [(name.encode(), value.encode()) for name, value in problem.headers().items()]
    if flag is not None:
        return _reply(*ofrep.failure(flag, problem), b"application/json", *extra)
    return _reply(problem.status, problem.document(), MEDIA_TYPE.encode(), *extra)


def _reply(status: int, content: object, media_type: bytes = b"application/json", *extra: tuple[bytes, bytes]) -> Reply:
    body = orjson.dumps(content)
    return Reply(status, [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), *extra], body)


async def _send(send: Send, reply: Reply) -> int:
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    await send({"type": "http.response.body", "body": reply.body})
    return reply.status
