"""Turning select requests into pulls."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice, repeat

from ..commit.clock import to_text
from ..commit.group import Group
from ..commit.transaction import Transaction
from ..schema.messages import Preview, Pull, Selection, most_pulls
from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.keys import Address
from ..store.record import UNANSWERED, Record
from ..store.units import first_showing, keys_of
from .catalog import CatalogDecider
from .deciding import Decider
from .pages import Pages
from .recording import records_of
from .repeats import Answer
from .visits import Visit

_time_text = lru_cache(maxsize=16)(to_text)


class Selector:
    """Makes the pulls of one definition. Each is on record, with its true propensity, when its group commits."""

    def __init__(self, decider: Decider | CatalogDecider) -> None:
        self.experiment = decider.experiment
        self.decider = decider
        self._pages: dict[int, Pages] = {}

    async def select(self, group: Group, requests: Sequence[Selection]) -> list[Answer]:
        experiment, count, now_ms = self.experiment, sum(map(most_pulls, requests)), group.pull_time_ms
        step = await self.decider.prepare(group.transaction, count, now_ms)

        visits = list(map(self._visits, requests))
        served = [visit for its in visits if not isinstance(its, Problem) for visit in its]
        self.decider.assign(served)
        records = list(records_of(experiment, served, now_ms, step))
        if experiment.indexes_units:
            records = await _in_sequence(group, records)
        pulls = map(pull_of, repeat(experiment), self._file(group, records, now_ms), records)
        await self.decider.save_state(group)
        return [its if isinstance(its, Problem) else list(islice(pulls, _count(its))) for its in visits]

    async def reissue(self, group: Group, records: list[Record]) -> list[tuple[Address, Record]]:
        """New pulls in place of void ones, with the arms and the propensities that those were drawn with."""
        now_ms = group.pull_time_ms
        step = await self.decider.prepare(group.transaction, len(records), now_ms)
        signals = len(self.experiment.definition.signals)
        records = [
            it._replace(time_ms=now_ms, step=step, outcome=UNANSWERED, clicks=(), signals=signals) for it in records
        ]
        return list(zip(self._file(group, records, now_ms), records, strict=True))

    async def preview(self, home: Transaction, request: Preview) -> dict[str, float]:
        """What a visitor who is not held out would get next."""
        await self.decider.prepare(home, 1, home.clock.now_ms())
        return self.decider.preview(request)

    def _visits(self, request: Selection) -> list[Visit] | Problem:
        visits: list[Visit] = []
        try:
            for row in request.requests or (request,):
                visits += self.decider.visits(row)
        except Problem as problem:
            return problem.in_row(len(visits)) if request.requests else problem
        return visits

    def _file(self, group: Group, records: list[Record], now_ms: int) -> list[Address]:
        space = group.transaction.space
        if space.shard not in self._pages:
            self._pages[space.shard] = Pages(space, self.experiment)
        addresses = self._pages[space.shard].file(records, now_ms, group.draft)
        group.bookkeeper.made(addresses, records, now_ms)
        if self.experiment.indexes_units:
            for address, record in zip(addresses, records, strict=True):
                if record.unit:
                    group.units.add(record.unit, keys_of(address, record))
        return addresses


async def _in_sequence(group: Group, records: list[Record]) -> list[Record]:
    """Each comes after its unit's earlier pulls, even within a millisecond or on a clock that lags."""
    units = list({record.unit for record in records if record.unit})
    following = dict(zip(units, await group.draft.each(units, group.next_showing), strict=True))
    sequenced = []
    for record in records:
        if record.unit and not record.slot:
            following[record.unit] += 1
        if record.unit and (showing := following[record.unit] - 1) != first_showing(record.time_ms):
            sequenced.append(record._replace(showings=(showing,)))
        else:
            sequenced.append(record)
    return sequenced


def _count(visits: list[Visit]) -> int:
    """Of pulls. Several visits of one request have one each."""
    return len(visits) * len(visits[0].arms)


def pull_of(experiment: Experiment, address: Address, record: Record) -> Pull:
    pull: Pull = {
        "pull_id": address.pull_id,
        "arm": record.arm_among(experiment.columns),
        "propensity": record.propensity,
        "expires_at": _time_text(record.time_ms + round(experiment.rules.open_for * 1000)),
        "holdout": record.holdout,
    }
    if record.slate:
        pull["slot"] = record.slate[0]
    return pull
