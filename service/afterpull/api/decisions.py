"""The routes that a backend calls for every impression."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import APIRouter, Path
from prometheus_client import Counter as CounterMetric
from pydantic import BaseModel, TypeAdapter, ValidationError

from ..schema import limits
from ..schema.definition import OWN_ROUTES
from ..schema.messages import (
    EXAMPLE_ORDER,
    EXAMPLE_PULL_ID,
    Feedback,
    FeedbackBatch,
    Item,
    ItemResult,
    ItemResults,
    Long,
    Pull,
    Pulls,
    Receipt,
    Select,
    SelectBatch,
    SelectSlate,
    Short,
    SignalItem,
    Void,
)
from ..schema.problems import Problem, invalid
from ..worker.worker import Worker
from .keys import Key
from .routing import WITH_A_BODY, TheKey, TheWorker, documented
from .scope import require_experiment, within_reach

Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Any]])


class Route(NamedTuple):
    template: str
    body: type[BaseModel]
    endpoint: Callable[[Any, Worker, Key], Awaitable[Any]]


SIGNAL_ROUTE = "/feedback/{signal}"
ROUTES: dict[str, Route] = {}
router = APIRouter(tags=["Decisions"])

_Signal = Annotated[
    str,
    Path(
        max_length=limits.ID_LENGTH,
        json_schema_extra={"not": {"enum": [*OWN_ROUTES]}},
        openapi_examples={"cart": {"value": "cart"}},
    ),
]
_ITEM: TypeAdapter[Item] = TypeAdapter(Item)
_PULL = {
    "pull_id": EXAMPLE_PULL_ID,
    "arm": "b",
    "propensity": 0.41,
    "expires_at": "2027-01-08T09:30:00.000Z",
    "holdout": False,
}
_BATCHES = {
    "Pulls that are alike": {"experiment": "ads", "count": 3},
    "A pull for each recipient": {
        "experiment": "ads",
        "requests": [{"unit": "u18", "context": {"plan": "free"}}, {"unit": "u19", "eligible": ["a", "b"]}],
    },
}
_ORDERS = {
    "An order by pull id": {"pull_id": EXAMPLE_PULL_ID, "event_id": "order-1001", "reward": 49.9},
    "An order by unit": EXAMPLE_ORDER,
}
_RECORDED = {"status": "recorded"}
_SELECT_PROBLEMS = ("unknown_experiment", "reused_request_id")
_FEEDBACK_PROBLEMS = ("unknown_pull", "unknown_experiment", "different_reward", "closed")


def _post(
    path: str, example: object, *problems: str, bodies: Mapping[str, object] = {}
) -> Callable[[Endpoint], Endpoint]:
    """`bodies` are examples by their titles, for a route that takes several kinds."""
    named = {"examples": {title: {"value": body} for title, body in bodies.items()}}
    extra = {"requestBody": {"content": {"application/json": named}}} if bodies else None

    def register(endpoint: Endpoint) -> Endpoint:
        ROUTES[path] = Route(path, endpoint.__annotations__["body"], endpoint)
        responses = documented(example, *problems, *WITH_A_BODY, "overloaded")
        return router.post(path, responses=responses, openapi_extra=extra)(endpoint)

    return register


@_post("/select", _PULL, *_SELECT_PROBLEMS)
async def select(body: Select, worker: TheWorker, key: TheKey) -> Pull:
    """Choose an arm. Keep the `pull_id`: rewards are posted to it."""
    await require_experiment(key, worker, body.experiment)
    return (await worker.select(body))[0]


@_post("/select/batch", {"pulls": [_PULL]}, *_SELECT_PROBLEMS, bodies=_BATCHES)
async def select_batch(body: SelectBatch, worker: TheWorker, key: TheKey) -> Pulls:
    """Make `count` pulls that are alike, or one for each of the `requests`, in their order."""
    await require_experiment(key, worker, body.experiment)
    worker.metrics.batch_size.labels("/select/batch").observe(body.count)
    return {"pulls": await (worker.select_each(body) if body.requests else worker.select(body))}


@_post("/select/slate", {"pulls": [_PULL | {"slot": 0}]}, *_SELECT_PROBLEMS)
async def select_slate(body: SelectSlate, worker: TheWorker, key: TheKey) -> Pulls:
    """Fill `slots` slots with distinct arms. Each entry is an ordinary pull."""
    await require_experiment(key, worker, body.experiment)
    return {"pulls": await worker.select(body)}


@_post("/feedback/short", _RECORDED, *_FEEDBACK_PROBLEMS)
async def feedback_short(body: Short, worker: TheWorker, key: TheKey) -> Receipt:
    """Post the instant reward, such as a click."""
    return await _single("short", body, worker, key)


@_post("/feedback/long", _RECORDED, *_FEEDBACK_PROBLEMS, bodies=_ORDERS)
async def feedback_long(body: Long, worker: TheWorker, key: TheKey) -> Receipt:
    """Post the delayed reward, such as a purchase."""
    return await _single("long", body, worker, key)


@router.post(SIGNAL_ROUTE, responses=documented(_RECORDED, *_FEEDBACK_PROBLEMS, *WITH_A_BODY, "overloaded"))
async def feedback_signal(signal: _Signal, body: Long, worker: TheWorker, key: TheKey) -> Receipt:
    """Post one of the experiment's further `signals`, such as a cart. It takes the same bodies as a long reward."""
    return await _single(signal, SignalItem.model_construct(kind=signal, **dict(body)), worker, key)


@_post("/feedback/batch", {"results": [{"code": 200, **_RECORDED}]})
async def feedback_batch(body: FeedbackBatch, worker: TheWorker, key: TheKey) -> ItemResults:
    """Post many rewards. The results keep their order, and a bad item fails alone."""
    worker.metrics.batch_size.labels("/feedback/batch").observe(len(body.items))
    items = [_validated(item) for item in body.items]
    results = list(map(_result, await _answers(items, worker, key)))
    kinds = ("unknown" if isinstance(item, Problem) else item.kind for item in items)
    for labels, count in Counter(zip(kinds, (result["status"] for result in results), strict=True)).items():
        _counter(worker, *labels).inc(count)
    return {"results": results}


@_post("/feedback/void", _RECORDED, *_FEEDBACK_PROBLEMS)
async def feedback_void(body: Void, worker: TheWorker, key: TheKey) -> Receipt:
    """Say that the arm was never shown. The pull and its rewards leave the evidence."""
    return await _single("void", body, worker, key)


def route_of(path: str) -> Route | None:
    """The one that answers a POST to this path, if the gate may call it directly."""
    if route := ROUTES.get(path):
        return route
    start, _, signal = path.rpartition("/")
    if start != "/feedback" or not 0 < len(signal) <= limits.ID_LENGTH:
        return None
    return Route(SIGNAL_ROUTE, Long, partial(feedback_signal, signal))


async def _answers(items: Sequence[Feedback | Problem], worker: Worker, key: Key) -> list[Receipt | Problem]:
    items = await within_reach(key, worker, items) if key.is_limited else items
    answers = iter(await worker.feedback([item for item in items if not isinstance(item, Problem)]))
    return [item if isinstance(item, Problem) else next(answers) for item in items]


async def _single(kind: str, feedback: Feedback, worker: Worker, key: Key) -> Receipt:
    [answer] = await _answers([feedback], worker, key)
    _counter(worker, kind, answer.kind if isinstance(answer, Problem) else answer["status"]).inc()
    if isinstance(answer, Problem):
        raise answer
    return answer


def _counter(worker: Worker, kind: str, result: str) -> CounterMetric:
    """A caller may name any signal, so a name is a label only where the result shows that it is defined."""
    is_known = kind in ("short", "long", "void") or result in (
        "recorded",
        "duplicate",
        "unattributed",
        "conflict",
        "closed",
    )
    return worker.metrics.feedback(kind if is_known else "unknown", result)


def _validated(item: object) -> Item | Problem:
    try:
        return _ITEM.validate_python(item)
    except ValidationError as error:
        return item if isinstance(item, Problem) else invalid(error.errors())  # `salvage` refuses items too


def _result(answer: Receipt | Problem) -> ItemResult:
    if isinstance(answer, Problem):
        return {"code": answer.status, "status": answer.kind, "detail": answer.detail}
    return {"code": 200, **answer}  # type: ignore[typeddict-item]
