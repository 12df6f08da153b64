"""Giving a returning user the same pull."""

from collections.abc import Mapping, Sequence
from functools import partial

from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..storage.keys import Address
from ..storage.record import Record
from ..storage.units import CLICK, SINGLE, Entry, unit_hash
from .eligibility import is_offered, offer_of
from .group import Group
from .repeats import Answer, Serve, answer_each_once
from .select import pull_of


class Sticky:
    """Guarantees one pull for a unit's racing first selects: they meet in a group, or at the unit's log."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._since_ms = group.now_ms - round(group.experiment.definition.sticky_seconds * 1000)

    async def answer(self, serve: Serve, earlier: Mapping[int, Answer], requests: Sequence[Selection]) -> list[Answer]:
        """`earlier` has the repeats that units' earlier shards would give, by the `id` of the request."""

        async def recall(request: Selection) -> Answer | None:
            repeat = await self.repeat(request)
            return earlier.get(id(request)) if repeat is None else repeat

        await self.load_latest(requests)
        return await answer_each_once(requests, lambda request: request.unit, recall, partial(self._first, serve))

    async def load_latest(self, requests: Sequence[Selection]) -> None:
        """The units' logs must have been loaded."""
        group = self._group
        logs = (group.units.latest(unit_hash(group.experiment, it.unit)) for it in requests if it.unit)
        await group.draft.load(
            group.address_of(log[-1].place).cell for log in logs if log and log[-1].time_ms > self._since_ms
        )

    async def _first(self, serve: Serve, requests: Sequence[Selection]) -> list[Answer]:
        """A unit's batch is one pull, and then its repeats."""
        singly = [it.model_copy(update={"count": 1}) if it.unit and it.count > 1 else it for it in requests]
        answers = await serve(singly)
        for request, answer in zip(requests, answers, strict=True):
            if not isinstance(answer, Problem):
                for pull in answer:
                    pull["repeat"] = False
                answer += [{**answer[0], "repeat": True}] * (request.count - len(answer))
        return answers

    async def repeat(self, request: Selection) -> Answer | None:
        """None if the unit has no recent pull here, and no pulls if its latest cannot be repeated."""
        group = self._group
        if request.unit is None or not (entries := await self._latest(request.unit, request.slots is not None)):
            return None
        addresses = [group.address_of(entry.place) for entry in entries]
        await group.draft.load(address.cell for address in addresses)
        found = {address: record for address in addresses if (record := group.record_at(address))}
        try:
            if len(found) < len(addresses) or not self._still_fit(found, request):
                return []
        except Problem as problem:
            return problem
        pulls: list[Pull] = [{**pull_of(group.experiment, *pull), "repeat": True} for pull in found.items()]
        return pulls * request.count

    async def _latest(self, unit: str, of_slates: bool) -> list[Entry]:
        """The unit's latest single pull or slate, if it is recent enough. A slate's first slot is logged last."""
        entries: list[Entry] = []
        async for entry in self._group.units.newest_first(unit_hash(self._group.experiment, unit)):
            if entry.slot == CLICK:
                continue
            if entry.time_ms <= self._since_ms or (entries and entry.slot != len(entries)):
                break
            if (entry.slot != SINGLE) == of_slates:
                entries.append(entry)
                if not of_slates:
                    break
        return entries

    def _still_fit(self, found: dict[Address, Record], request: Selection) -> bool:
        group, experiment, records = self._group, self._group.experiment, list(found.values())
        eligible, pinned = offer_of(experiment, request.eligible), experiment.definition.pinned
        arms = [experiment.columns[record.arm] for record in records]
        offered = len(experiment.live) if eligible is None else len(eligible)
        return (
            len(records) == min(request.slots or 1, offered)
            and all(is_offered(experiment, arm, eligible) for arm in arms)
            and not any(record.outcome.void or group.is_closed(record) for record in records)
            and (arms[0] == pinned or records[0].holdout or not is_offered(experiment, pinned, eligible))
        )
