"""Group commit: the requests that wait for one experiment are handled together, and answered afterwards."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from ..schema.problems import Problem, internal
from .failures import problem_of
from .metrics import Metrics

Request = TypeVar("Request")

_LARGEST_GROUP = 4_000  # plain pulls and feedback items
_SMALLEST_HALF = 32  # requests; fewer are not worth a second commit
_HEAD_START_TURNS = 4  # of the event loop: the most that redis-py takes to get a commit to the socket
_TIMER_SLACK_SECONDS = 0.005
log = logging.getLogger("afterpull")


class _Job(NamedTuple):
    request: Any
    size: int
    cost: int
    answer: asyncio.Future[Any]
    due: float


class GroupQueue(Generic[Request]):
    """Answers every request within the deadline: with what `handle` returns for it, or with a `Problem`.

    While one group is handled the next gathers, so nothing is held back, and a lone request waits for nothing.
    Under load, the store commits one half of the requests while the worker answers and reads the other half. For
    that, no group takes more than its half, and its commit is sent before the last group's answers.
    """

    def __init__(
        self, handle: Callable[[list[Request]], Awaitable[Sequence[object]]], deadline: float, metrics: Metrics
    ) -> None:
        self._handle = handle
        self._deadline = deadline
        self._metrics = metrics
        self._waiting: deque[_Job] = deque()
        self._handling: list[_Job] = []
        self._draining: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None  # one, for the oldest job: a timer each is costly

    @property
    def is_idle(self) -> bool:
        return self._draining is None

    def submit(self, request: Request, size: int, extra_cost: int = 0) -> asyncio.Future[Any]:
        """Its `size` is its pulls or items. `extra_cost` is how much more work it is than so many plain ones."""
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._waiting.append(_Job(request, size, size + extra_cost, answer, loop.time() + self._deadline))
        if self._timer is None:
            self._timer = loop.call_later(self._deadline, self._expire)
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return answer

    def _expire(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        problem = None
        for job in chain(self._handling, self._waiting):
            if job.due > loop.time():
                self._timer = loop.call_at(job.due + _TIMER_SLACK_SECONDS, self._expire)
                return
            if not job.answer.done():
                problem = problem or problem_of(TimeoutError(), self._deadline, self._metrics)
                job.answer.set_result(problem)

    async def _drain(self) -> None:
        try:
            while group := self._next_group():
                self._handling = group
                _deliver(group, await self._answers(group), _HEAD_START_TURNS if self._waiting else 0)
        finally:
            self._draining, self._handling = None, []

    def _next_group(self) -> list[_Job]:
        group: list[_Job] = []
        cost, most = 0, max((len(self._handling) + len(self._waiting) + 1) // 2, _SMALLEST_HALF)
        while self._waiting and cost < _LARGEST_GROUP and len(group) < most:
            job = self._waiting.popleft()
            if not job.answer.done():
                group.append(job)
                cost += job.cost
        return group

    async def _answers(self, group: list[_Job]) -> Sequence[object]:
        self._metrics.group_size.observe(sum(job.size for job in group))
        try:
            return await self._handle([job.request for job in group])
        except Problem as problem:
            return [problem] * len(group)
        except Exception:
            log.exception("A group of requests failed")
            return [internal()] * len(group)


def _deliver(group: list[_Job], answers: Sequence[object], turns: int) -> None:
    """After that many turns of the event loop."""
    if turns:
        asyncio.get_running_loop().call_soon(_deliver, group, answers, turns - 1)
        return
    for job, answer in zip(group, answers, strict=True):
        if not job.answer.done():
            job.answer.set_result(answer)
