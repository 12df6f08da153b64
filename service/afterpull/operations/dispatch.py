"""Taking each request to the desk of its shard."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from ..engine.attempt import all_of
from ..engine.shards import Shards
from ..schema.messages import Long, Receipt, Selection, Short, Void, most_pulls
from ..schema.problems import Problem, unavailable
from ..storage.experiment import Experiment
from ..storage.keys import PULLS_PER_PAGE, Address
from . import define
from .attribution import Posted, receipt_for_unit
from .desk import MISROUTED, Desk, Edition, Enquiry, Posting, Selecting, edition_of
from .repeats import Answer
from .routing import route_of_reward, route_of_select

Results: TypeAlias = list[Receipt | Problem]

_MOST_ROUTINGS = 8


class Dispatcher:
    """Routes by the edition that the home was last seen to have. A desk that has another sends the request back.

    After `shards` is raised, a request first asks its earlier shards what they know of it, for as long as they may.
    """

    def __init__(self, shards: Shards, desk: Callable[[int], Desk]) -> None:
        self._shards = shards
        self._desk = desk
        self._clock = shards.home.transaction.clock
        self._free_shard, self._free_pulls = 0, 0
        self._catching_up = asyncio.Lock()

    async def select(self, request: Selection) -> Answer:
        for _ in range(_MOST_ROUTINGS):
            experiment = self._shards.experiment
            if experiment and experiment.definition.shards > 1:
                answer = await self._select_in_shard(experiment, request)
            else:
                answer = await self._desk(0).queue.submit(Selecting(None, request), most_pulls(request))
            if answer is not MISROUTED:
                return answer  # type: ignore[no-any-return]
            await self._catch_up(experiment)
        raise _keeps_changing()

    async def feedback(self, items: list[Posted]) -> Results:
        """A shard that cannot take its items fails those alone."""
        results: dict[int, Receipt | Problem] = {}
        for _ in range(_MOST_ROUTINGS):
            experiment = self._shards.experiment
            parts: dict[int, list[int]] = {}
            earlier: dict[int, list[int]] = {}
            for number, posted in enumerate(items):
                if number not in results:
                    shard, earlier[number] = self._route(experiment, posted)
                    parts.setdefault(shard, []).append(number)
            posts = [
                self._post(edition_of(experiment), shard, [(items[it], earlier[it]) for it in numbers])
                for shard, numbers in parts.items()
            ]
            replies = await each_alone(posts)
            for numbers, reply in zip(parts.values(), replies, strict=True):
                if reply is not MISROUTED:
                    results |= zip(
                        numbers, [reply] * len(numbers) if isinstance(reply, Problem) else reply, strict=True
                    )
            if len(results) == len(items):
                return [results[number] for number in range(len(items))]
            await self._catch_up(experiment)
        raise _keeps_changing()

    async def _select_in_shard(self, experiment: Experiment, request: Selection) -> Any:
        if not experiment.started or (request.context and not experiment.contextual):
            await self._mark(experiment, bool(request.context))
            return MISROUTED
        shard, earlier = route_of_select(experiment, request.unit, request.request_id, self._clock.now_ms())
        repeat = None
        for number in earlier:
            known = await self._desk(number).enquiries.submit(Enquiry(experiment.edition, request), 1)
            if known is MISROUTED or isinstance(known, Problem):
                return known
            if known.answer:
                return known.answer
            repeat = known.repeat if repeat is None else repeat
        desk = self._desk(self._any_shard(most_pulls(request)) if shard is None else shard)
        return await desk.queue.submit(Selecting(experiment.edition, request, repeat), most_pulls(request))

    def _any_shard(self, pulls: int) -> int:
        """The same one for a page of pulls, so that they share commits, and none that is away."""
        shards = self._shards
        if self._free_pulls <= 0 or shards.lane(self._free_shard).is_away or self._free_shard not in shards.numbers:
            at_hand = [number for number in shards.numbers if not shards.lane(number).is_away] or shards.numbers
            self._free_shard = next((number for number in at_hand if number > self._free_shard), at_hand[0])
            self._free_pulls = PULLS_PER_PAGE
        self._free_pulls -= pulls
        return self._free_shard

    def _route(self, experiment: Experiment | None, posted: Posted) -> tuple[int, list[int]]:
        if posted.address:
            return posted.address.shard, []
        if experiment is None or experiment.definition.shards == 1 or isinstance(posted.item, Void):
            return 0, []
        shard, earlier = route_of_reward(experiment, str(posted.item.unit), self._clock.now_ms())
        return shard or 0, earlier

    async def _post(self, edition: Edition, shard: int, routed: list[tuple[Posted, list[int]]]) -> Any:
        items = [posted for posted, _ in routed]
        if any(earlier for _, earlier in routed):
            leads = await all_of(self._leads(edition, posted, earlier) for posted, earlier in routed)
            if any(MISROUTED in found for found in leads):
                return MISROUTED
            items = [posted._replace(earlier=found) for posted, found in zip(items, leads, strict=True)]
        answers = _unless_failed(await self._desk(shard).queue.submit(Posting(edition, items), len(items)))
        if answers is MISROUTED or not (far := [at for at, it in enumerate(answers) if isinstance(it, Address)]):
            return answers
        receipts = await self.feedback([Posted(items[at].item, answers[at]) for at in far])
        for at, receipt in zip(far, receipts, strict=True):
            answers[at] = receipt_for_unit(receipt, answers[at])
        return answers

    async def _leads(self, edition: Edition, posted: Posted, earlier: list[int]) -> list[Any]:
        if not isinstance(item := posted.item, Short | Long):
            return []
        return [_unless_failed(await self._desk(it).enquiries.submit(Enquiry(edition, item), 1)) for it in earlier]

    async def _mark(self, seen: Experiment, contextual: bool) -> None:
        async with self._catching_up:
            if self._shards.experiment is seen:
                home = self._shards.home
                await home.run(partial(define.mark, home.transaction, contextual=contextual))

    async def _catch_up(self, seen: Experiment | None) -> None:
        """Once for all the requests that were sent back."""
        async with self._catching_up:
            if self._shards.experiment is seen:
                await self._shards.home.refresh()


async def each_alone(calls: Sequence[Awaitable[Any]]) -> Sequence[Any]:
    """Each call's result, or else its `Problem`. If all fail, so does the whole."""
    if len(calls) == 1:
        return [await calls[0]]
    replies = await asyncio.gather(*calls, return_exceptions=True)
    errors = [reply for reply in replies if isinstance(reply, BaseException)]
    for error in errors:
        if len(errors) == len(replies) or not isinstance(error, Problem):
            raise error
    return replies


def _unless_failed(answer: Any) -> Any:
    if isinstance(answer, Problem):
        raise answer.again()
    return answer


def _keeps_changing() -> Problem:
    return unavailable("the experiment keeps changing")
