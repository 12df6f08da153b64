"""What the route modules share."""

from typing import Annotated, Any

from fastapi import Depends, Request

from ..operations.worker import Engine
from ..schema.problems import KINDS, MEDIA_TYPE, Problem

_PROBLEM_SCHEMA = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {name: {"type": "string"} for name in ("type", "title", "detail")} | {"status": {"type": "integer"}},
}


async def _engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


TheEngine = Annotated[Engine, Depends(_engine)]


def documented(example: object, *kinds: str, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`: an example of success, and the problems that it can answer with."""
    responses: dict[int | str, dict[str, Any]] = {}
    if example is not None:
        responses[status] = {"content": {"application/json": {"example": example}}}
    for kind in (*kinds, "unauthorized", "forbidden", "invalid", "unavailable"):
        problem = Problem(kind, "The cause, and what to do about it.")
        content = {MEDIA_TYPE: {"schema": _PROBLEM_SCHEMA, "example": problem.document()}}
        responses[problem.status] = {"description": KINDS[kind][1], "content": content}
    return responses
