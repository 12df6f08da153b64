"""Finding a request's shard after `shards` has been raised.

A unit stays in its earlier shard, as a *guest*, for as long as it has an open pull there. So the pulls between which
an order can move are all in one shard, where a commit is atomic.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..commit.clock import Clock
from ..schema import limits
from ..schema.messages import Long, Short
from ..schema.problems import Problem
from ..store.experiment import Experiment
from .enquiries import Claim, Lead, Routable
from .jobs import Edition, Enquiry, Findings
from .routing import SPREADING_MS, Candidates, candidates_for
from .writer import ShardWriter


class Location(NamedTuple):
    own: int | None  # under the present layout. None if any shard will do
    found: Any  # like `own`; or else the `Problem` or `MISROUTED` of a shard that could not say


class Locator:
    """Asks each shard once for a whole batch, and stops asking those whose guests have all left."""

    def __init__(self, writer: Callable[[int], ShardWriter], clock: Clock) -> None:
        self._writer = writer
        self._clock = clock
        self._edition: Edition = None
        self._guestless_ms: dict[int, int] = {}  # for how long each shard has had no guest

    async def locate(self, experiment: Experiment, requests: Sequence[Routable]) -> list[Location]:
        if self._edition != experiment.edition:
            self._edition, self._guestless_ms = experiment.edition, {}
        candidates = [self._candidates(experiment, request) for request in requests]
        asked: dict[int, list[int]] = {}
        for number, (own, earlier) in enumerate(candidates):
            if earlier:
                for shard in earlier if own is None else [own, *earlier]:
                    asked.setdefault(shard, []).append(number)
        if not asked:
            return [Location(own, own) for own, _ in candidates]
        replies = await asyncio.gather(*(self._ask(experiment, it, [requests[n] for n in asked[it]]) for it in asked))
        leads: list[dict[int, Any]] = [{} for _ in requests]
        for (shard, numbers), found in zip(asked.items(), replies, strict=True):
            for number, lead in zip(numbers, found, strict=True):
                leads[number][shard] = lead
        return [Location(own, _best(own, found)) for (own, _), found in zip(candidates, leads, strict=True)]

    def _candidates(self, experiment: Experiment, request: Routable) -> Candidates:
        is_reward = isinstance(request, Short | Long)
        own, earlier = candidates_for(
            experiment, request.unit, getattr(request, "request_id", None), self._clock.now_ms()
        )
        if earlier:
            open_ms = (experiment.rules.open_for + limits.REQUEST_ID_SECONDS) * 1000
            memory_ms = experiment.longest_kept_ms + experiment.page_span_ms if is_reward else open_ms
            earlier = [shard for shard in earlier if self._guestless_ms.get(shard, 0) <= memory_ms]
            if _may_go_anywhere(experiment, request):
                earlier = [shard for shard in earlier if not self._writer(shard).lane.is_away]
        return Candidates(own, earlier)

    async def _ask(self, experiment: Experiment, shard: int, requests: list[Routable]) -> list[Any]:
        now_ms, guestless_ms = self._clock.now_ms(), self._guestless_ms
        try:
            reply = await self._writer(shard).submit(Enquiry(experiment.edition, requests), len(requests))
        except Problem as problem:
            reply = problem
        if isinstance(reply, Findings):
            guestless_ms[shard] = now_ms - max(reply.last_guest_ms, experiment.old_layouts[-1][1]) - SPREADING_MS
            return reply.leads
        is_away = isinstance(reply, Problem)
        return [Lead(Claim.NONE) if is_away and _may_go_anywhere(experiment, it) else reply for it in requests]


def _may_go_anywhere(experiment: Experiment, request: Routable) -> bool:
    """A select that promises no repeat does not fail for the sake of an earlier shard."""
    return not (isinstance(request, Short | Long) or request.request_id or experiment.definition.sticky_seconds)


def _best(own: int | None, leads: dict[int, Any]) -> Any:
    for reply in leads.values():
        if not isinstance(reply, Lead):
            return reply
    claims = {shard: lead for shard, lead in leads.items() if lead.claim > Claim.NONE}
    return max(claims, key=lambda shard: (claims[shard], shard == own), default=own)
