"""Remembering the answer to a select that carries a `request_id`."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

import orjson

from ..engine.draft import Cell
from ..schema import limits
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..storage.keys import request_suffix, requests_from
from .group import Group

Answer: TypeAlias = list[Pull] | Problem
Serve: TypeAlias = Callable[[Sequence[Selection]], Awaitable[list[Answer]]]


class Repeats:
    """Guarantees that the copies of a request get one answer, in one group or on any two workers.

    Answers lie in buckets for each ten minutes, so that they expire a bucket at a time. The next ten minutes
    are checked too, in case another worker has already reached them.
    """

    def __init__(self, group: Group, requests: Sequence[Selection]) -> None:
        self._group = group
        self._requests = requests
        spans = [requests_from(group.now_ms, later) for later in (0, 1, -1)]
        suffixes = {it.request_id: request_suffix(it.request_id) for it in requests if it.request_id}
        self._cells = {name: [(span + suffix, name) for span in spans] for name, suffix in suffixes.items()}

    @property
    def wanted(self) -> list[Cell]:
        return [cell for cells in self._cells.values() for cell in cells]

    async def answer(self, serve: Serve) -> list[Answer]:
        """Have `serve` answer the requests that are new. The `wanted` cells must have been loaded."""
        if not self._cells:
            return await serve(self._requests)
        answers: dict[int, Answer] = {}
        waiting = dict(enumerate(self._requests))
        while waiting:
            # Of the copies of one request_id in this group, the first is served and the rest recall it.
            firsts: dict[str | int, int] = {}
            for number, request in waiting.items():
                if recalled := self._recall(request):
                    answers[number] = recalled
                else:
                    firsts.setdefault(request.request_id or number, number)
            served = await serve([waiting[number] for number in firsts.values()]) if firsts else []
            for number, answer in zip(firsts.values(), served, strict=True):
                answers[number] = answer
                self._remember(waiting[number], answer)
            waiting = {number: request for number, request in waiting.items() if number not in answers}
        return [answers[number] for number in range(len(answers))]

    def _recall(self, request: Selection) -> Answer | None:
        for cell in self._cells.get(request.request_id or "", ()):
            if memory := self._group.draft[cell]:
                time_ms, digest, expires_at, rows = orjson.loads(memory)
                if self._group.now_ms - time_ms <= limits.REQUEST_ID_SECONDS * 1000:
                    return [_pull(row, expires_at) for row in rows] if digest == _digest(request) else _reused()
        return None

    def _remember(self, request: Selection, answer: Answer) -> None:
        if request.request_id and not isinstance(answer, Problem):
            draft, (present, *others) = self._group.draft, self._cells[request.request_id]
            memory = (self._group.now_ms, _digest(request), answer[0]["expires_at"], list(map(_row, answer)))
            draft.put(present, orjson.dumps(memory))
            for cell in others:
                draft.rely_on(cell)


def _row(pull: Pull) -> tuple[object, ...]:
    return pull["pull_id"], pull["arm"], pull["propensity"], int(pull["holdout"])


def _pull(row: list, expires_at: str) -> Pull:  # type: ignore[type-arg]
    pull_id, arm, propensity, held = row
    return {"pull_id": pull_id, "arm": arm, "propensity": propensity, "expires_at": expires_at, "holdout": bool(held)}


def _digest(request: Selection) -> str:
    body = orjson.dumps((request.count, request.unit, sorted(set(request.eligible or ()))))
    return hashlib.blake2b(body, digest_size=8).hexdigest()


def _reused() -> Problem:
    return Problem("conflict", "This request_id was already used with another body. Give each request its own id.")
