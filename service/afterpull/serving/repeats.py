"""Remembering the answer to a select that carries a `request_id`."""

import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, cast

import orjson

from ..commit.draft import Cell
from ..commit.group import Group
from ..commit.transaction import StaleError
from ..schema import limits
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..store.keys import REQUEST_BUCKETS, request_bucket, requests_from

Answer: TypeAlias = list[Pull] | Problem
Serve: TypeAlias = Callable[[Sequence[Selection]], Awaitable[list[Answer]]]

_SPAN_MS = limits.REQUEST_ID_SECONDS * 1000


class Repeats:
    """Guarantees that the copies of a request get one answer, in one group or on any two workers.

    Answers lie in buckets for each ten minutes, so that they expire a bucket at a time. The next ten minutes
    are checked too, in case another worker has already reached them.
    """

    def __init__(self, group: Group, requests: Sequence[Selection]) -> None:
        self._group = group
        self._requests = requests
        self._is_assuming = False
        self._spans = _buckets_around(group.now_ms // _SPAN_MS)
        self._ids = [it.request_id for it in requests if it.request_id]

    @property
    def is_assuming(self) -> bool:
        return self._is_assuming and bool(self._ids)

    @property
    def wanted(self) -> list[Cell]:
        return [] if self._is_assuming else [cell for name in self._ids for cell in self._cells(name)]

    def assume_new(self) -> None:
        """Spare a read, as nearly every request id is new. One that is not makes the group start again."""
        self._is_assuming = len(set(self._ids)) == len(self._ids)

    async def answer(self, serve: Serve) -> list[Answer]:
        """Have `serve` answer the requests that are new. The `wanted` cells must have been loaded."""
        if self._is_assuming or not self._ids:
            return self._remembered(self._requests, await serve(self._requests))

        async def serve_and_remember(requests: Sequence[Selection]) -> list[Answer]:
            return self._remembered(requests, await serve(requests))

        async def recall(requests: Sequence[Selection]) -> list[Answer | None]:
            return list(map(self.recall, requests))

        return await answer_each_once(self._requests, lambda it: it.request_id, recall, serve_and_remember)

    def recall(self, request: Selection) -> Answer | None:
        for cell in self._cells(request.request_id) if request.request_id and not self._is_assuming else ():
            if memory := self._group.draft[cell]:
                time_ms, digest, expires_at, rows = orjson.loads(memory)
                if self._group.now_ms - time_ms <= limits.REQUEST_ID_SECONDS * 1000:
                    is_same = digest == _digest(request, self._group.experiment.salt)
                    return [_pull(row, expires_at) for row in rows] if is_same else _reused()
        return None

    def _cells(self, request_id: str) -> tuple[Cell, Cell, Cell]:
        present, following, last = self._spans[request_bucket(request_id)]
        return (present, request_id), (following, request_id), (last, request_id)

    def _remembered(self, requests: Sequence[Selection], answers: list[Answer]) -> list[Answer]:
        for request, answer in zip(requests, answers, strict=True):
            self._remember(request, answer)
        return answers

    def _remember(self, request: Selection, answer: Answer) -> None:
        if isinstance(answer, Problem):
            if request.request_id and self._is_assuming:
                raise StaleError  # it may have had an answer before, and no commit would find that out
        elif request.request_id:
            draft, cells = self._group.draft, self._cells(request.request_id)
            if self._is_assuming:
                draft.assume_absent(cells)
            digest = _digest(request, self._group.experiment.salt)
            expires_at = answer[0]["expires_at"]
            memory = (self._group.now_ms, digest, expires_at, [_row(pull, expires_at) for pull in answer])
            draft.put(cells[0], orjson.dumps(memory))
            for cell in cells[1:]:
                draft.rely_on(cell)


async def answer_each_once(
    requests: Sequence[Selection],
    key: Callable[[Selection], str | None],
    recall: Callable[[Sequence[Selection]], Awaitable[list[Answer | None]]],
    serve: Serve,
) -> list[Answer]:
    """Requests that share a key take turns, so that each can be recalled from what those before it were served."""
    turns: list[list[int]] = []
    seen: Counter[str | int] = Counter()
    for number, request in enumerate(requests):
        turn = seen[name := key(request) or number]
        seen[name] += 1
        turns += [[]] * (turn == len(turns))
        turns[turn].append(number)
    answers: dict[int, Answer] = {}
    for numbers in turns:
        recalled = zip(numbers, await recall([requests[number] for number in numbers]), strict=True)
        answers |= {number: answer for number, answer in recalled if answer}
        if new := [number for number in numbers if number not in answers]:
            answers |= zip(new, await serve([requests[number] for number in new]), strict=True)
    return [answers[number] for number in range(len(requests))]


@lru_cache(maxsize=2)
def _buckets_around(span: int) -> list[tuple[str, ...]]:
    """For each number of a bucket: its name in this span, in the next and in the last."""
    starts = [requests_from(span * _SPAN_MS, later) for later in (0, 1, -1)]
    return [tuple(f"{start}{number:02x}" for start in starts) for number in range(REQUEST_BUCKETS)]


def _row(pull: Pull, expires_at: str) -> list[Any]:
    row = [pull["pull_id"], pull["arm"], pull["propensity"], int(pull["holdout"])]
    if pull["expires_at"] != expires_at:  # a slot that is newer than its slate
        return [*row, pull.get("slot"), pull.get("repeat"), pull["expires_at"]]
    return [*row, pull.get("slot"), pull.get("repeat")] if "slot" in pull or "repeat" in pull else row


def _pull(row: list[Any], expires_at: str) -> Pull:
    pull_id, arm, propensity, held, *optional = row
    pull: Any = {
        "pull_id": pull_id,
        "arm": arm,
        "propensity": propensity,
        "expires_at": expires_at,
        "holdout": bool(held),
    }
    named = zip(("slot", "repeat", "expires_at"), optional, strict=False)
    pull |= {field: value for field, value in named if value is not None}
    return cast(Pull, pull)


def _digest(request: Selection, salt: str) -> str:
    body = b"\n".join(map(_body, request.requests)) + b"\n" if request.requests else _body(request)
    return hashlib.blake2b(body, key=salt.encode(), digest_size=8).hexdigest()


def _body(request: Selection) -> bytes:
    body = orjson.dumps((request.count, request.unit, sorted(set(request.eligible)) if request.eligible else ()))
    body += request.context + (b"%d" % request.slots if request.slots else b"")
    return body + request.candidates.encoded if request.candidates else body


def _reused() -> Problem:
    return Problem("conflict", "This request_id was already used with another body. Give each request its own id.")
