"""Group commit: the requests waiting for one experiment become one store call, and are answered after it."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..operations.feedback import Bookkeeper, records_wanted
from ..operations.repeats import Repeats
from ..operations.select import Selector
from ..schema.messages import Feedback, Pull, Receipt, Selection
from ..schema.problems import Problem, internal, unavailable, unknown_experiment, unknown_pull
from ..storage.keys import Address
from ..storage.store import Change, StoreUnavailableError
from ..storage.tallies import Tallies
from . import upkeep
from .metrics import Metrics
from .view import View

Result = TypeVar("Result")
Items = list[tuple[Address, Feedback]]

_LARGEST_GROUP = 4_000  # pulls and feedback items
log = logging.getLogger("afterpull")


class _Job(NamedTuple):
    work: Selection | Items
    size: int
    answer: asyncio.Future[Any]
    timer: asyncio.TimerHandle


class Lane:
    def __init__(self, view: View, rng: np.random.Generator, deadline: float, metrics: Metrics) -> None:
        self.view = view
        self.next_upkeep_ms = 0
        self._rng = rng
        self._deadline = deadline
        self._metrics = metrics
        self._waiting: deque[_Job] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._selector: Selector | None = None
        self._closed_before: tuple[str, int] | None = None

    @property
    def is_idle(self) -> bool:
        return self._draining is None and not self._turn.locked()

    def submit(self, work: Selection | Items, size: int) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        self._waiting.append(_Job(work, size, answer, loop.call_later(self._deadline, self._expire, answer)))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return answer

    async def run(self, step: Callable[[], Awaitable[Result]], *, fresh: bool = True) -> Result:
        """Run a step with the view to itself, within the deadline."""
        try:
            async with asyncio.timeout(self._deadline), self._turn:
                return await self.view.attempt(step, fresh=fresh)
        except (TimeoutError, StoreUnavailableError) as error:
            self._metrics.store_errors.inc()
            raise unavailable(str(error) or self._lateness()) from error

    async def close_due_cohorts(self) -> None:
        if experiment := self.view.experiment:
            first_open = experiment.rules.first_open_cohort(experiment.age(self.view.clock.now_ms()))
            if first_open > 0 and self._closed_before != (experiment.life, first_open):
                await upkeep.close_cohorts(self.view, first_open)
                self._closed_before = (experiment.life, first_open)

    def _lateness(self) -> str:
        return f"no reply within {self._deadline:g} seconds"

    def _expire(self, answer: asyncio.Future[Any]) -> None:
        if not answer.done():
            answer.set_result(unavailable(self._lateness()))

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._answer(self._next_group())
        finally:
            self._draining = None

    def _next_group(self) -> list[_Job]:
        group, size = [], 0
        while self._waiting and size < _LARGEST_GROUP:
            job = self._waiting.popleft()
            if not job.answer.done():
                group.append(job)
                size += job.size
        return group

    async def _answer(self, group: list[_Job]) -> None:
        if not group:
            return
        self._metrics.group_size.observe(sum(job.size for job in group))
        answers: list[Any]
        try:
            answers = await self.run(lambda: self._process([job.work for job in group]), fresh=False)
        except Problem as problem:
            answers = [problem] * len(group)
        except Exception:
            log.exception("A group of requests failed")
            answers = [internal()] * len(group)
        for job, answer in zip(group, answers, strict=True):
            job.timer.cancel()
            if not job.answer.done():
                job.answer.set_result(answer)

    async def _process(self, group: list[Selection | Items]) -> list[Any]:
        view = self.view
        await self.close_due_cohorts()
        if view.tallies is None:
            return [
                [unknown_pull()] * len(work) if isinstance(work, list) else unknown_experiment(work.experiment)
                for work in group
            ]
        tallies, now_ms, change = view.tallies, view.clock.now_ms(), Change()
        requests = [work for work in group if not isinstance(work, list)]
        items = [item for work in group if isinstance(work, list) for item in work]
        repeats = Repeats(requests, now_ms)
        found = await view.peek({**records_wanted(items), **repeats.wanted}) if items or repeats.wanted else {}
        repeats.load(found, change)

        selected = iter(await self._select(tallies, requests, repeats, now_ms, change) if requests else ())
        bookkeeper = Bookkeeper(tallies.experiment, found, view.fence, now_ms, change)
        answers: list[list[Receipt | Problem] | list[Pull] | Problem] = [
            [bookkeeper.apply(*item) for item in work] if isinstance(work, list) else next(selected) for work in group
        ]
        bookkeeper.settle()
        if change:
            await view.commit(change)
        elif not found:
            await view.peek({})  # a refusal, too, must rest on the current definition
        return answers

    async def _select(
        self, tallies: Tallies, requests: list[Selection], repeats: Repeats, now_ms: int, change: Change
    ) -> list[list[Pull] | Problem]:
        if self._selector is None or self._selector.tallies is not tallies:
            self._selector = Selector(self.view, tallies, self._rng)
        if not repeats.wanted:
            return await self._selector.select(requests, now_ms, change)

        answers = [repeats.recall(request) for request in requests]
        while None in answers:
            # Of the copies of one request_id in this group, the first is served and the rest recall it.
            firsts: dict[str | int, int] = {}
            for number, request in enumerate(requests):
                if answers[number] is None:
                    firsts.setdefault(request.request_id or number, number)
            served = await self._selector.select([requests[number] for number in firsts.values()], now_ms, change)
            for number, answer in zip(firsts.values(), served, strict=True):
                answers[number] = answer
                if not isinstance(answer, Problem):
                    repeats.remember(requests[number], answer, change)
            answers = [answer or repeats.recall(request) for answer, request in zip(answers, requests, strict=True)]
        return [answer for answer in answers if answer is not None]
