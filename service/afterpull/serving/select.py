"""Turning select requests into pulls."""

import os
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from afterpull_policies.decide.decision import Decision
from afterpull_policies.evidence.contexts import NO_FEATURES

from ..commit.clock import to_text
from ..commit.group import Group
from ..commit.transaction import Transaction
from ..experiments.eligibility import is_offered, mask_of, offer_of, without_stopped
from ..schema.messages import Preview, Pull, Selection, most_pulls
from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.keys import Address
from ..store.record import UNANSWERED, Record
from ..store.roster import encode_eligible
from ..store.units import first_showing, keys_of, unit_hash
from .assigning import Visit, assign
from .deciding import Decider
from .pages import Pages
from .repeats import Answer

_SLATE_ID_BYTES = 8
_time_text = lru_cache(maxsize=16)(to_text)


class Selector:
    """Makes the pulls of one definition. Each is on record, with its true propensity, when its group commits."""

    def __init__(self, decider: Decider, rng: np.random.Generator) -> None:
        self.experiment = decider.experiment
        self._rng = rng
        self._decider = decider
        self._pages: dict[int, Pages] = {}

    async def select(self, group: Group, requests: Sequence[Selection]) -> list[Answer]:
        experiment, count, now_ms = self.experiment, sum(map(most_pulls, requests)), group.pull_time_ms
        step = await self._decider.prepare(group.transaction, count, now_ms)

        visits = [self._visits(request) for request in requests]
        served = [visit for its in visits if not isinstance(its, Problem) for visit in its]
        assign(experiment, self._decider.chooser, served, self._rng)
        records = self._records(served, now_ms, step)
        if experiment.indexes_units:
            records = await _in_sequence(group, records)
        pulls = map(partial(pull_of, experiment), self._file(group, records, now_ms), records)
        await self._decider.save_state(group)
        return [its if isinstance(its, Problem) else list(islice(pulls, len(its) * len(its[0].arms))) for its in visits]

    async def reissue(self, group: Group, records: list[Record]) -> list[tuple[Address, Record]]:
        """New pulls in place of void ones, with the arms and the propensities that those were drawn with."""
        now_ms = group.pull_time_ms
        step = await self._decider.prepare(group.transaction, len(records), now_ms)
        signals = len(self.experiment.definition.signals)
        records = [
            it._replace(time_ms=now_ms, step=step, outcome=UNANSWERED, clicks=(), signals=signals) for it in records
        ]
        return list(zip(self._file(group, records, now_ms), records, strict=True))

    async def preview(self, home: Transaction, request: Preview) -> dict[str, float]:
        """What a visitor who is not held out would get next."""
        experiment, arms = self.experiment, self.experiment.definition.arms
        eligible, pinned = offer_of(experiment, request.eligible), experiment.definition.pinned
        await self._decider.prepare(home, 1, home.clock.now_ms())
        decision = Decision(
            mask_of(experiment, [without_stopped(experiment, eligible)]), [request.context or NO_FEATURES]
        )
        probabilities = self._decider.chooser.probabilities(decision)[0]
        if is_offered(experiment, pinned, eligible):
            probabilities = np.array([float(arm == pinned) for arm in arms])
        return {
            arm: it
            for arm, it in zip(arms, probabilities.tolist(), strict=True)
            if is_offered(experiment, arm, eligible)
        }

    def _visits(self, request: Selection) -> list[Visit] | Problem:
        if request.slots and not self._decider.chooser.policy.fills_slates:
            policy = self.experiment.definition.policy
            return Problem("invalid", f"The policy {policy} cannot fill slates. Use thompson or uniform.")
        try:
            offer = offer_of(self.experiment, request.eligible)
        except Problem as problem:
            return problem
        return [Visit(request, offer) for _ in range(request.count)]

    def _records(self, visits: list[Visit], now_ms: int, step: int) -> list[Record]:
        experiment, records, request, offer = self.experiment, [], None, None
        signals = len(experiment.definition.signals)
        for visit in visits:
            if visit.request is not request or visit.offer is not offer:
                request, offer, eligible = visit.request, visit.offer, encode_eligible(visit.offer)
                unit = unit_hash(experiment, request.unit) if request.unit else b""
                context = request.context or NO_FEATURES if experiment.contextual else b""
            slate_id = os.urandom(_SLATE_ID_BYTES) if visit.request.slots else b""
            for slot, position in enumerate(visit.arms):
                record = Record(
                    now_ms,
                    step,
                    experiment.live.item(position),
                    visit.side,
                    experiment.roster,
                    visit.propensities[slot],
                    visit.held,
                    visit.pinned,
                    visit.personalised,
                    eligible,
                    unit,
                    slate_id and bytes([slot]) + slate_id,
                    context,
                    signals=signals,
                )
                records.append(record)
        return records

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


def pull_of(experiment: Experiment, address: Address, record: Record) -> Pull:
    pull: Pull = {
        "pull_id": address.pull_id,
        "arm": str(experiment.columns[record.arm]),
        "propensity": record.propensity,
        "expires_at": _time_text(record.time_ms + round(experiment.rules.open_for * 1000)),
        "holdout": record.holdout,
    }
    if record.slate:
        pull["slot"] = record.slate[0]
    return pull
