"""What the route modules share."""

from typing import Annotated, Any

from fastapi import Depends, Request

from ..schema.problems import MEDIA_TYPE
from ..worker.worker import Worker
from .error_examples import ERRORS
from .keys import Key

KEY = "afterpull.key"  # where the gate leaves it in a request's scope
_PROBLEM_SCHEMA = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        **{name: {"type": "string"} for name in ("type", "title", "detail")},
        "status": {"type": "integer"},
        "field": {"type": "string", "description": "The first top-level field of the request that is at fault."},
    },
}


async def _worker(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


TheWorker = Annotated[Worker, Depends(_worker)]


async def _key(request: Request) -> Key:
    key: Key = request.scope[KEY]
    return key


TheKey = Annotated[Key, Depends(_key)]

Responses = dict[int | str, dict[str, Any]]

# What the gate, the validation of parameters and the store can answer on any route that has data.
_ANYWHERE = ("unauthorized", "forbidden", "invalid", "unavailable")
WITH_A_BODY = ("bad_request", "too_large", "unsupported_media_type")


def answers(example: object, status: int = 200) -> Responses:
    return {status: {"content": {"application/json": {"example": example}}}}


def problems(*names: str) -> Responses:
    """From the names of `ERRORS`. Those that share a status are listed together."""
    responses: Responses = {}
    for status in {ERRORS[name].status for name in names}:
        shown = [ERRORS[name] for name in names if ERRORS[name].status == status]
        examples = {problem.kind: {"value": problem.document()} for problem in shown}
        content = {MEDIA_TYPE: {"schema": _PROBLEM_SCHEMA, "examples": examples}}
        description = "; ".join(f"`{problem.kind}`: {problem.title}" for problem in shown)
        responses[status] = {"description": description, "content": content}
    return responses


def documented(example: object, *errors: str) -> Responses:
    """A route's `responses`: an example of success, and the problems that it can answer with."""
    return ({} if example is None else answers(example)) | dict(sorted(problems(*errors, *_ANYWHERE).items()))
