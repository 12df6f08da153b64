"""Each route as a description of a call, which the sync and the async client both carry out."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from .results import Feedback, Pull, Receipt

Result = TypeVar("Result")

_SKIPPED = Receipt("skipped")


@dataclass(frozen=True)
class Call(Generic[Result]):
    method: str
    path: str | None  # None if there is nothing to send
    read: Callable[[Any], Result]
    body: Mapping[str, Any] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    fallback: Result | None = None
    repeatable: bool = True


def select(
    experiment: str,
    *,
    eligible: Sequence[str] | None = None,
    unit: str | None = None,
    request_id: str | None = None,
    fallback: str | None = None,
) -> Call[Pull]:
    """Choose an arm. With a `fallback` arm, that is returned if the service has not answered within the timeout."""
    body = _selection(experiment, eligible, unit, request_id)
    return Call("POST", "/select", _pull, body, fallback=None if fallback is None else Pull(fallback))


def select_batch(
    experiment: str,
    count: int,
    *,
    eligible: Sequence[str] | None = None,
    unit: str | None = None,
    request_id: str | None = None,
    fallback: str | None = None,
) -> Call[list[Pull]]:
    """Make `count` pulls at once."""
    body = _selection(experiment, eligible, unit, request_id) | {"count": count}
    instead = None if fallback is None else [Pull(fallback)] * count
    return Call("POST", "/select/batch", lambda answer: list(map(_pull, answer["pulls"])), body, fallback=instead)


def short(pull_id: str | None, reward: float, *, occurred_at: datetime | None = None) -> Call[Receipt]:
    """Post the instant reward."""
    return _single(Feedback("short", pull_id, reward, occurred_at=occurred_at))


def long(
    pull_id: str | None, reward: float, *, occurred_at: datetime | None = None, event_id: str | None = None
) -> Call[Receipt]:
    """Post the delayed reward. Those with distinct `event_id`s add up."""
    return _single(Feedback("long", pull_id, reward, occurred_at=occurred_at, event_id=event_id))


def void(pull_id: str | None) -> Call[Receipt]:
    """Say that the arm was never shown."""
    return _single(Feedback("void", pull_id))


def feedback_batch(items: Iterable[Feedback]) -> Call[list[Receipt]]:
    """Post many rewards. An item that fails raises nothing: its receipt has the `code` and the `detail`."""
    given = list(items)
    sent = [{"kind": item.kind, **_fields(item)} for item in given if item.pull_id is not None]

    def read(answer: Any) -> list[Receipt]:
        results = iter(answer["results"] if sent else ())
        return [_SKIPPED if item.pull_id is None else _receipt(next(results)) for item in given]

    return Call("POST", "/feedback/batch" if sent else None, read, {"items": sent})


def put_experiment(name: str, arms: Sequence[str], **fields: Any) -> Call[dict[str, Any]]:
    """Create an experiment or change it. The fields are its whole definition."""
    return Call("PUT", _path(name), dict, {"arms": arms, **fields})


def get_experiment(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _path(name), dict)


def list_experiments() -> Call[list[dict[str, Any]]]:
    return Call("GET", "/experiments", lambda answer: list(answer["experiments"]))


def delete_experiment(name: str) -> Call[None]:
    return Call("DELETE", _path(name), lambda answer: None, repeatable=False)


def stats(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _path(name) + "/stats", dict)


def pulls(name: str, *, after: str | None = None, limit: int = 1_000) -> Call[dict[str, Any]]:
    """A page of retained pulls. Pass its `next` as `after`, until that is None."""
    return Call("GET", _path(name) + "/pulls", dict, query=_given(after=after, limit=limit))


def _selection(
    experiment: str, eligible: Sequence[str] | None, unit: str | None, request_id: str | None
) -> dict[str, Any]:
    # The id makes a retry return the first attempt's pulls instead of making more.
    return _given(experiment=experiment, eligible=eligible, unit=unit, request_id=request_id or uuid.uuid4().hex)


def _single(item: Feedback) -> Call[Receipt]:
    call = Call("POST", f"/feedback/{item.kind}", _receipt, _fields(item))
    return call if item.pull_id is not None else replace(call, path=None, read=lambda nothing: _SKIPPED)


def _fields(item: Feedback) -> dict[str, Any]:
    reward = None if item.reward is None else float(item.reward)
    occurred_at = item.occurred_at and item.occurred_at.isoformat()
    return _given(pull_id=item.pull_id, reward=reward, occurred_at=occurred_at, event_id=item.event_id)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _path(name: str) -> str:
    return "/experiments/" + quote(name, safe="").replace(".", "%2E")  # or httpx would resolve ".."


def _pull(answer: Any) -> Pull:
    expires_at = datetime.fromisoformat(answer["expires_at"])
    return Pull(answer["arm"], answer["pull_id"], answer["propensity"], expires_at, answer["holdout"])


def _receipt(answer: Any) -> Receipt:
    return Receipt(answer["status"], answer.get("code", 200), answer.get("capped", False), answer.get("detail"))
