"""OpenFeature's remote evaluation protocol, in which a flag is an experiment.

Its bulk route is left out, since that would make pulls that nobody sees.
"""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from ..schema.messages import EXAMPLE_PULL_ID, Select
from ..schema.problems import Problem, invalid, unknown_experiment
from .decisions import Route
from .error_examples import ERRORS
from .routing import Responses, TheKey, TheWorker, answers
from .scope import require_experiment

_FLAGS = "/ofrep/v1/evaluate/flags/"
_UNIT = "targetingKey"
_CODES = {"unknown_experiment": "FLAG_NOT_FOUND", "invalid": "INVALID_CONTEXT"}
_FAILURES = (
    *("invalid", "unauthorized", "forbidden", "unknown_experiment"),
    *("too_large", "unsupported_media_type", "unavailable"),
)

router = APIRouter(tags=["OpenFeature"])


class Evaluation(BaseModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"context": {_UNIT: "u17", "device": "mobile"}}]})
    context: dict[str, Any] | None = Field(None, description=f"`{_UNIT}` is the unit, and the rest is the context.")


class Metadata(TypedDict):
    pull_id: str
    propensity: float
    holdout: bool


class Evaluated(TypedDict):
    key: str
    value: str
    variant: str
    reason: Literal["SPLIT"]
    metadata: Metadata


def flag_in(path: str) -> str | None:
    return path.removeprefix(_FLAGS) if path.startswith(_FLAGS) else None


def route_of(path: str) -> Route | None:
    return Route(_FLAGS + "{name}", Evaluation, partial(evaluate_flag, flag)) if (flag := flag_in(path)) else None


def failure(flag: str, problem: Problem) -> tuple[int, dict[str, str]]:
    """The status and the body. Providers read a body only as JSON with these fields, and a refusal only as a 400."""
    body = {"key": flag, "errorCode": _CODES.get(problem.kind, "GENERAL"), "errorDetails": problem.detail}
    return 400 if problem.kind == "invalid" else problem.status, body


def _evaluated(flag: str, arm: str, metadata: Metadata) -> Evaluated:
    return {"key": flag, "value": arm, "variant": arm, "reason": "SPLIT", "metadata": metadata}


def _documented() -> Responses:
    responses = answers(_evaluated("ads", "b", {"pull_id": EXAMPLE_PULL_ID, "propensity": 0.41, "holdout": False}))
    for problem in map(ERRORS.__getitem__, _FAILURES):
        status, body = failure("ads", problem)
        responses[status] = {"description": problem.title, "content": {"application/json": {"example": body}}}
    return responses


@router.post(_FLAGS + "{name}", responses=_documented())
async def evaluate_flag(
    name: Annotated[str, Path(openapi_examples={"ads": {"value": "ads"}})],
    body: Evaluation,
    worker: TheWorker,
    key: TheKey,
) -> Evaluated:
    """Choose an arm, as the value of a string flag. Keep the `pull_id` in its `metadata`."""
    context = dict(body.context or {})
    unit = context.pop(_UNIT, None)
    try:
        request = Select.model_validate({"experiment": name, "unit": None if unit == "" else unit, "context": context})
    except ValidationError as error:
        errors = [it | {"loc": (_UNIT,)} if it["loc"] == ("unit",) else it for it in map(dict, error.errors())]
        raise (unknown_experiment(name) if errors[0]["loc"] == ("experiment",) else invalid(errors)) from None
    await require_experiment(key, worker, name)
    (pull,) = await worker.select(request)
    return _evaluated(
        name, pull["arm"], {"pull_id": pull["pull_id"], "propensity": pull["propensity"], "holdout": pull["holdout"]}
    )
