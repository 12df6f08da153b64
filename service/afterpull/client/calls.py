"""Each route as a description of a call, which the sync and the async client both carry out."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from .bodies import unsendable
from .results import Feedback, Id, Pull, Receipt
from .values import is_missing, whole_number

Result = TypeVar("Result")
Context = Mapping[Any, Any]
Candidate = Id | Mapping[str, Any]  # an arm, or its `arm` with any `features` and a `boost`

SKIPPED = Receipt("skipped")


@dataclass(frozen=True)
class Call(Generic[Result]):
    method: str
    path: str | None  # None if there is nothing to send
    read: Callable[[Any], Result]
    body: Mapping[str, Any] | None = None  # as the caller gave it; see `bodies.encode`
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    fallback: Result | None = None
    repeatable: bool = True


def select(
    experiment: str,
    *,
    eligible: Collection[str] | None = None,
    candidates: Iterable[Candidate] | None = None,
    context: Context | None = None,
    unit: Id | None = None,
    request_id: Id | None = None,
    fallback: str | None = None,
) -> Call[Pull]:
    """Choose an arm. With a `fallback` arm, that is returned if the service has not answered within the timeout."""
    body = _selection(experiment, eligible, candidates, context, unit, request_id)
    return Call("POST", "/select", _pull, body, fallback=None if fallback is None else Pull(fallback))


def select_batch(
    experiment: str,
    count: int,
    *,
    eligible: Collection[str] | None = None,
    candidates: Iterable[Candidate] | None = None,
    context: Context | None = None,
    unit: Id | None = None,
    request_id: Id | None = None,
    fallback: str | None = None,
) -> Call[list[Pull]]:
    """Make `count` pulls at once."""
    count = whole_number(count)
    body = _selection(experiment, eligible, candidates, context, unit, request_id) | {"count": count}
    return Call(
        "POST", "/select/batch", pulls_of, body, fallback=None if fallback is None else [Pull(fallback)] * count
    )


def select_slate(
    experiment: str,
    slots: int,
    *,
    eligible: Collection[str] | None = None,
    candidates: Iterable[Candidate] | None = None,
    context: Context | None = None,
    unit: Id | None = None,
    request_id: Id | None = None,
    fallback: Sequence[str] | None = None,
) -> Call[list[Pull]]:
    """Fill `slots` slots with distinct arms. `fallback` lists the arms to show if the service has not answered."""
    if isinstance(fallback, str):
        raise TypeError("A slate's fallback is a list of arms.")
    slots = whole_number(slots)
    body = _selection(experiment, eligible, candidates, context, unit, request_id) | {"slots": slots}
    instead = None if fallback is None else [Pull(arm, slot=slot) for slot, arm in enumerate(fallback[:slots])]
    return Call("POST", "/select/slate", pulls_of, body, fallback=instead)


def short(
    pull_id: str | None = None,
    reward: float | None = None,
    *,
    occurred_at: datetime | None = None,
    experiment: str | None = None,
    unit: Id | None = None,
    arm: Id | None = None,
) -> Call[Receipt]:
    """Post the instant reward, to a `pull_id` or to the latest pull of a `unit` in an `experiment`."""
    return _single(
        Feedback("short", pull_id, reward, occurred_at=occurred_at, experiment=experiment, unit=unit, arm=arm)
    )


def long(
    pull_id: str | None = None,
    reward: float | None = None,
    *,
    occurred_at: datetime | None = None,
    event_id: Id | None = None,
    revision: int = 0,
    experiment: str | None = None,
    unit: Id | None = None,
    arm: Id | None = None,
) -> Call[Receipt]:
    """Post the delayed reward. Those with distinct `event_id`s add up, and a higher `revision` replaces one."""
    return signal(
        "long",
        pull_id,
        reward,
        occurred_at=occurred_at,
        event_id=event_id,
        revision=revision,
        experiment=experiment,
        unit=unit,
        arm=arm,
    )


def signal(
    name: str,
    pull_id: str | None = None,
    reward: float | None = 1,
    *,
    occurred_at: datetime | None = None,
    event_id: Id | None = None,
    revision: int = 0,
    experiment: str | None = None,
    unit: Id | None = None,
    arm: Id | None = None,
) -> Call[Receipt]:
    """Post one of the experiment's further signals, such as a cart. The rest is as for `long`."""
    item = Feedback(name, pull_id, reward, occurred_at=occurred_at, event_id=event_id, revision=revision)
    return _single(replace(item, experiment=experiment, unit=unit, arm=arm))


def void(pull_id: str | None) -> Call[Receipt]:
    """Say that the arm was never shown."""
    return _single(Feedback("void", pull_id))


def put_experiment(
    name: str, arms: Collection[str] | None = None, *, only_if_new: bool = False, **fields: Any
) -> Call[dict[str, Any]]:
    """Create an experiment, or replace its whole definition. To change some fields, use `patch_experiment`."""
    headers = {"if-none-match": "*"} if only_if_new else {}
    return Call("PUT", _path(name), dict, {"arms": arms, **fields}, headers=headers, repeatable=not only_if_new)


def patch_experiment(name: str, **fields: Any) -> Call[dict[str, Any]]:
    """Change these fields, and leave the others as they are."""
    return Call("PATCH", _path(name), dict, fields)


def get_experiment(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _path(name), dict)


def list_experiments() -> Call[list[dict[str, Any]]]:
    return Call("GET", "/experiments", lambda answer: list(answer["experiments"]))


def delete_experiment(name: str) -> Call[None]:
    return Call("DELETE", _path(name), lambda answer: None, repeatable=False)


def changes(name: str) -> Call[list[dict[str, Any]]]:
    """The changes to the definition, oldest first."""
    return Call("GET", _path(name) + "/changes", lambda answer: list(answer["changes"]))


def void_pulls(
    name: str, *, start: datetime | None = None, end: datetime | None = None, unit: Id | None = None
) -> Call[int]:
    """Void the retained pulls from `start` up to `end`, or those of a `unit`. Returns how many were not yet void."""
    body = {"from": start, "to": end, "unit": unit}
    for bound, value in body.items():
        if value is not None and is_missing(value):
            raise unsendable(bound, ValueError("it is NaN or the like, and leaving it out would void more pulls"))
    return Call("POST", _path(name) + "/void", lambda answer: int(answer["voided"]), body)


def preview(
    name: str,
    *,
    context: Context | None = None,
    eligible: Collection[str] | None = None,
    candidates: Iterable[Candidate] | None = None,
) -> Call[dict[str, float]]:
    """Each arm's probability for such a visitor. No pull is made."""
    body = {"context": context, "eligible": eligible, "candidates": candidates}
    return Call("POST", _path(name) + "/preview", lambda answer: dict(answer["probabilities"]), body)


def stats(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _path(name) + "/stats", dict)


def arms(
    name: str, *, search: str | None = None, sort: str = "pulls", limit: int = 100, after: str | None = None
) -> Call[dict[str, Any]]:
    """A page of the arms, with their figures. Pass its `next` as `after`, until that is None."""
    return Call("GET", _path(name) + "/arms", dict, query=_given(search=search, sort=sort, limit=limit, after=after))


def history(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _path(name) + "/history", dict)


def pulls(name: str, *, after: str | None = None, limit: int = 1_000, settled: bool = False) -> Call[dict[str, Any]]:
    """A page of retained pulls. Pass its `next` as `after`, until that is None or, if `settled`, the page is empty."""
    return Call("GET", _path(name) + "/pulls", dict, query=_given(after=after, limit=limit, settled=settled or None))


def search(
    name: str, *, unit: Id | None = None, pull_id: str | None = None, after: str | None = None
) -> Call[dict[str, Any]]:
    """A unit's retained pulls, or one pull, each with its `reason`. Pass any `next` as `after` for more."""
    return Call("POST", _path(name) + "/pulls/search", dict, _given(unit=unit, pull_id=pull_id, after=after))


def imports(name: str) -> Call[dict[str, Any]]:
    """The logs that have been imported."""
    return Call("GET", _path(name) + "/imports", dict)


def add_import_part(name: str, **fields: Any) -> Call[dict[str, Any]]:
    """For `afterpull import`."""
    return Call("POST", _path(name) + "/imports/parts", dict, fields)


def add_import(name: str, **fields: Any) -> Call[dict[str, Any]]:
    """For `afterpull import`."""
    return Call("POST", _path(name) + "/imports", dict, fields)


def delete_import(name: str, import_id: str) -> Call[None]:
    return Call("DELETE", f"{_path(name)}/imports/{_segment(import_id)}", lambda answer: None, repeatable=False)


def is_skipped(item: Feedback) -> bool:
    """Feedback on a fallback, which made no pull."""
    return is_missing(item.pull_id) and is_missing(item.unit) and is_missing(item.experiment)


def fields_of(item: Feedback) -> dict[str, Any]:
    return {name: getattr(item, name) for name in Feedback.__dataclass_fields__ if name != "kind"}


def receipt_of(answer: Any) -> Receipt:
    return Receipt(
        answer["status"],
        answer.get("code", 200),
        answer.get("capped", False),
        answer.get("detail"),
        answer.get("pull_id"),
    )


def _selection(
    experiment: str,
    eligible: Collection[str] | None,
    candidates: Iterable[Candidate] | None,
    context: Context | None,
    unit: Id | None,
    request_id: Id | None,
) -> dict[str, Any]:
    return {
        "experiment": experiment,
        "eligible": eligible,
        "candidates": candidates,
        "context": context,
        "unit": unit,
        "request_id": request_id,
    }


def _single(item: Feedback) -> Call[Receipt]:
    call = Call("POST", "/feedback/" + _segment(item.kind), receipt_of, fields_of(item))
    return replace(call, path=None, read=lambda nothing: SKIPPED) if is_skipped(item) else call


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _path(name: str) -> str:
    return "/experiments/" + _segment(name)


def _segment(name: str) -> str:
    try:
        return quote(name, safe="").replace(".", "%2E")  # or httpx would resolve ".."
    except UnicodeEncodeError as error:
        raise unsendable("name", error) from None


def _pull(answer: Any) -> Pull:
    expires_at, how = datetime.fromisoformat(answer["expires_at"]), (answer.get("slot"), answer.get("repeat", False))
    return Pull(answer["arm"], answer["pull_id"], answer["propensity"], expires_at, answer["holdout"], *how)


def pulls_of(answer: Any) -> list[Pull]:
    return list(map(_pull, answer["pulls"]))
