"""Taking each request to the writer of its shard."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from afterpull_policies.evidence.cells import offers_per_step

from ..commit.attempt import all_of
from ..commit.shards import Shards
from ..experiments import define
from ..experiments.eligibility import offer_problem
from ..feedback.applying import Posted
from ..schema.messages import Addressed, Pull, Receipt, Row, SelectBatch, Selection, Void, most_pulls
from ..schema.problems import Problem, unavailable
from ..serving.repeats import Answer
from ..store.experiment import Experiment
from ..store.keys import PULLS_PER_PAGE
from .jobs import MISROUTED, Posting, Selecting, edition_of
from .locating import Location, Locator
from .routing import shard_under
from .writer import ShardWriter

Results: TypeAlias = list[Receipt | Problem]

_MOST_ROUTINGS = 8


class Dispatcher:
    """Routes by the edition that the home was last seen to have. A writer that has another sends the request back."""

    def __init__(self, shards: Shards, writer: Callable[[int], ShardWriter]) -> None:
        self._shards = shards
        self._writer = writer
        self._locator = Locator(writer, shards.home.transaction.clock)
        self._free_shard, self._free_pulls = 0, 0
        self._catching_up = asyncio.Lock()
        self._offers: set[int] = set()

    async def select(self, request: Addressed) -> Answer:
        for _ in range(_MOST_ROUTINGS):
            if (arms := request.arms) and (seen := self._shards.experiment) and not seen.contextual:
                await self._note_offer(seen, arms)
            experiment = self._shards.experiment
            if experiment and experiment.definition.shards > 1:
                (answer,) = await self._select_in_shards(experiment, [request])
                if answer is not MISROUTED:
                    return answer  # type: ignore[no-any-return]
            else:
                reply = await self._writer(0).submit(
                    Selecting(None, request.experiment, (request,)), most_pulls(request)
                )
                if reply is not MISROUTED:
                    return reply if isinstance(reply, Problem) else reply[0]
            await self._catch_up(experiment)
        raise _keeps_changing()

    async def select_each(self, batch: SelectBatch) -> list[Pull]:
        """A batch is one request, unless its rows are to be found again by their own ids or by their units."""
        rows = batch.requests or []
        await self._shards.home.refresh()
        for row in rows:
            if (arms := row.arms) and (seen := self._shards.experiment) and not seen.contextual:
                await self._note_offer(seen, arms)
        if ((seen := self._shards.experiment) and seen.has_indexed_units) or any(it.request_id for it in rows):
            batch.give_rows_ids()
            return await self._select_apart(batch.experiment, rows)
        if isinstance(answer := await self.select(batch), Problem):
            raise answer.again()
        return answer

    async def _select_apart(self, name: str, rows: Sequence[Row]) -> list[Pull]:
        answers: list[Any] = [MISROUTED] * len(rows)
        for _ in range(_MOST_ROUTINGS):
            experiment, left = self._shards.experiment, [at for at, it in enumerate(answers) if it is MISROUTED]
            requests = [rows[at] for at in left]
            replies: Sequence[Any]
            if experiment and experiment.definition.shards > 1:
                if len(left) == len(rows):
                    _check_offers(experiment, rows)
                replies = await self._select_in_shards(experiment, requests)
            else:
                replies = await self._submit(0, Selecting(None, name, requests))
            for at, reply in zip(left, replies, strict=True):
                if isinstance(reply, Problem):
                    raise reply.in_row(at) if reply.kind in ("invalid", "conflict") else reply.again()
                answers[at] = reply
            if MISROUTED not in replies:
                return [pulls[0] for pulls in answers]
            await self._catch_up(experiment)
        raise _keeps_changing()

    async def feedback(self, items: list[Posted]) -> Results:
        """A shard that cannot take its items fails those alone."""
        results: dict[int, Receipt | Problem] = {}
        for _ in range(_MOST_ROUTINGS):
            experiment = self._shards.experiment
            left = [number for number in range(len(items)) if number not in results]
            parts: dict[int, list[int]] = {}
            for number, shard in zip(left, await self._shards_of(experiment, [items[it] for it in left]), strict=True):
                if isinstance(shard, Problem):
                    results[number] = shard
                elif shard is not MISROUTED:
                    parts.setdefault(shard, []).append(number)
            posts = [self._post(experiment, shard, [items[it] for it in numbers]) for shard, numbers in parts.items()]
            for numbers, reply in zip(parts.values(), await each_alone(posts), strict=True):
                if reply is not MISROUTED:
                    results |= zip(
                        numbers, [reply] * len(numbers) if isinstance(reply, Problem) else reply, strict=True
                    )
            if len(results) == len(items):
                return [results[number] for number in range(len(items))]
            await self._catch_up(experiment)
        raise _keeps_changing()

    async def _note_offer(self, experiment: Experiment, eligible: Sequence[str]) -> None:
        """Once offers are too many for each to have levels of its own, they are learned from examples."""
        self._offers.add(hash((experiment.roster, frozenset(eligible))))
        if len(self._offers) > offers_per_step(len(experiment.column_of)):
            await self._mark(experiment, contextual=True)
            self._offers.clear()

    async def _select_in_shards(self, experiment: Experiment, requests: Sequence[Selection]) -> list[Any]:
        has_features = not experiment.contextual and any(it.has_features for it in requests)
        if has_features or not experiment.started:
            await self._mark(experiment, has_features)
            return [MISROUTED] * len(requests)
        if experiment.old_layouts:
            places = await self._locator.locate(experiment, requests)
        else:
            shards = [shard_under(experiment.layout, experiment.salt, it.unit, it.request_id) for it in requests]
            places = list(map(Location, shards, shards))
        answers, parts = [it.found for it in places], dict[int, list[int]]()
        for at, (_, shard) in enumerate(places):
            if shard is MISROUTED or isinstance(shard, Problem):
                return [shard] * len(requests)
            parts.setdefault(self._any_shard(most_pulls(requests[at])) if shard is None else shard, []).append(at)

        async def select_in(shard: int, numbers: list[int]) -> None:
            has_guest = any(places[at].found != places[at].own for at in numbers)
            job = Selecting(experiment.edition, experiment.name, [requests[at] for at in numbers], has_guest)
            for at, answer in zip(numbers, await self._submit(shard, job), strict=True):
                answers[at] = answer

        calls = [select_in(*part) for part in parts.items()]
        await (calls[0] if len(calls) == 1 else all_of(calls))
        return answers

    async def _submit(self, shard: int, job: Selecting) -> Sequence[Any]:
        """An answer for each of its requests."""
        reply = await self._writer(shard).submit(job, sum(map(most_pulls, job.requests)))
        return [reply] * len(job.requests) if reply is MISROUTED or isinstance(reply, Problem) else reply

    def _any_shard(self, pulls: int) -> int:
        """The same one for a page of pulls, so that they share commits, and none that is away."""
        shards = self._shards
        if self._free_pulls <= 0 or shards.lane(self._free_shard).is_away or self._free_shard not in shards.numbers:
            at_hand = [number for number in shards.numbers if not shards.lane(number).is_away] or shards.numbers
            self._free_shard = next((number for number in at_hand if number > self._free_shard), at_hand[0])
            self._free_pulls = PULLS_PER_PAGE
        self._free_pulls -= pulls
        return self._free_shard

    async def _shards_of(self, experiment: Experiment | None, items: list[Posted]) -> list[Any]:
        if experiment is None or experiment.definition.shards == 1:
            return [address.shard if address else 0 for _, address in items]
        by_unit = [item for item, address in items if not (address or isinstance(item, Void))]
        found = (shard for _, shard in await self._locator.locate(experiment, by_unit))
        return [address.shard if address else 0 if isinstance(item, Void) else next(found) for item, address in items]

    async def _post(self, experiment: Experiment | None, shard: int, items: list[Posted]) -> Any:
        answer = await self._writer(shard).post(Posting(edition_of(experiment), items))
        if isinstance(answer, Problem):
            raise answer.again()
        return answer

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


def _check_offers(experiment: Experiment, rows: Sequence[Row]) -> None:
    """Beforehand, since no shard knows whether another refuses its part of a batch."""
    for number, row in enumerate(rows):
        if problem := offer_problem(experiment, row):
            raise problem.in_row(number)


def _keeps_changing() -> Problem:
    return unavailable("the experiment keeps changing")
