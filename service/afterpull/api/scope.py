"""Keeping a key to its experiments."""

from collections.abc import Sequence

from ..schema.messages import Feedback
from ..schema.problems import Problem
from ..store.keys import address_of, space_of
from ..worker.worker import Worker
from .access import DECISION_ROUTES
from .keys import Key

_OF_ONE = "/experiments/"
_LISTS = ("/experiments", "/metrics")  # they leave out what the key does not reach


async def require_route(key: Key, worker: Worker, path: str) -> None:
    """Decisions name their experiments in their bodies. A route that nobody thought of takes no limited key."""
    if not key.is_limited or path.startswith(DECISION_ROUTES) or path.rstrip("/") in _LISTS:
        return
    if not path.startswith(_OF_ONE):
        raise Problem("forbidden", "This key is limited to some experiments, and this route is about none of them.")
    await require_experiment(key, worker, path.removeprefix(_OF_ONE).partition("/")[0])


async def require_experiment(key: Key, worker: Worker, name: str) -> None:
    """An experiment is found by a short hash of its name, so the name that is stored there is checked too."""
    if key.is_limited and not (key.reaches(name) and key.reaches(await worker.name_at(space_of(name)) or name)):
        raise _out_of_reach(key)


async def within_reach(key: Key, worker: Worker, items: Sequence[Feedback | Problem]) -> list[Feedback | Problem]:
    """Each item, or else why it is refused."""
    refusals: dict[tuple[str | None, str | None], Problem | None] = {}
    checked: list[Feedback | Problem] = []
    for item in items:
        address = address_of(pull_id) if (pull_id := getattr(item, "pull_id", None)) else None
        if (target := (getattr(item, "experiment", None), address and address.home)) not in refusals:
            refusals[target] = await _refusal(key, worker, *target)
        checked.append(refusals[target] or item)
    return checked


async def _refusal(key: Key, worker: Worker, name: str | None, home: str | None) -> Problem | None:
    try:
        if name := name or (home and await worker.name_at(home)):
            await require_experiment(key, worker, name)
    except Problem as problem:
        return problem
    return None


def _out_of_reach(key: Key) -> Problem:
    return Problem("forbidden", f"The key {key.name!r} is limited to other experiments.")
