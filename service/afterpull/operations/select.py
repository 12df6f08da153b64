"""Turning select requests into pulls."""

import os
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from afterpull_policies.choosing.decision import Decision
from afterpull_policies.evidence.contexts import NO_FEATURES

from ..engine.clock import to_text
from ..engine.shards import Shards
from ..engine.transaction import Transaction
from ..schema.messages import Preview, Pull, Selection
from ..schema.problems import Problem
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.record import Record
from ..storage.roster import encode_eligible
from ..storage.units import SINGLE, Entry, encode_place, unit_hash
from .assigning import assign
from .deciding import Decider
from .eligibility import eligible_mask, is_offered
from .group import Group
from .learner import Learner
from .pages import Pages
from .repeats import Answer

_SLATE_ID_BYTES = 8
_time_text = lru_cache(maxsize=16)(to_text)


class Selector:
    """Makes the pulls of one definition. Each is on record, with its true propensity, when its group commits."""

    def __init__(self, shards: Shards, experiment: Experiment, learner: Learner, rng: np.random.Generator) -> None:
        self.experiment = experiment
        self._rng = rng
        self._decider = Decider(shards, experiment, learner, rng)
        self._pages: dict[int, Pages] = {}

    async def select(self, group: Group, requests: Sequence[Selection]) -> list[Answer]:
        """The logs of the requests' units must have been loaded, if the experiment keeps them."""
        experiment, count = self.experiment, sum(request.count * (request.slots or 1) for request in requests)
        # Should this clock lag the one that closed a cohort, the pull still must not join that cohort.
        now_ms = max(group.now_ms, experiment.cohort_start_ms(group.fence))
        step = await self._decider.prepare(group.transaction, count, now_ms)

        alike: dict[tuple[int | None, tuple[str, ...]], list[int]] = {}
        for number, request in enumerate(requests):
            alike.setdefault((request.slots, tuple(request.eligible or ())), []).append(number)
        problems: dict[int, Problem] = {}
        records: list[Record] = []
        owners: list[int] = []
        for numbers in alike.values():
            rows = [number for number in numbers for _ in range(requests[number].count)]
            try:
                made = self._records([requests[number] for number in rows], now_ms, step)
            except Problem as problem:
                problems |= dict.fromkeys(numbers, problem)
            else:
                records += made
                owners += [number for number in rows for _ in range(len(made) // len(rows))]

        pulls: list[list[Pull]] = [[] for _ in requests]
        for number, address, record in zip(owners, self._file(group, records, now_ms), records, strict=True):
            pulls[number].append(pull_of(experiment, address, record))
        await self._decider.save_state(group)
        return [problems.get(number, answer) for number, answer in enumerate(pulls)]

    async def preview(self, home: Transaction, request: Preview) -> dict[str, float]:
        """What a visitor who is not held out would get next."""
        experiment, arms = self.experiment, self.experiment.definition.arms
        eligible, pinned = eligible_mask(experiment, request.eligible), experiment.definition.pinned
        await self._decider.prepare(home, 1, home.clock.now_ms())
        probabilities = self._decider.chooser.probabilities(Decision(eligible, [request.context or NO_FEATURES]))[0]
        if is_offered(experiment, pinned, eligible):
            probabilities = np.array([float(arm == pinned) for arm in arms])
        return {
            arm: it
            for arm, it in zip(arms, probabilities.tolist(), strict=True)
            if is_offered(experiment, arm, eligible)
        }

    def _records(self, requests: list[Selection], now_ms: int, step: int) -> list[Record]:
        """`requests` has an entry for each pull or slate. All name the same eligible arms and slots."""
        experiment, chooser, slots = self.experiment, self._decider.chooser, requests[0].slots
        if slots and not chooser.policy.fills_slates:
            raise Problem(
                "invalid", f"The policy {experiment.definition.policy} cannot fill slates. Use thompson or uniform."
            )
        # Once contexts are in use, a pull without one is an example too: of a visitor of whom nothing is known.
        contexts = [request.context or NO_FEATURES for request in requests] if experiment.contextual else None
        decision = Decision(eligible_mask(experiment, requests[0].eligible), contexts, slots)
        arms, propensities, held, sides, pinned, personalised = assign(
            experiment, chooser, requests, decision, self._rng
        )
        roster, eligible, records = experiment.roster, encode_eligible(decision.eligible), []
        columns, chances, sides_of, is_held = (
            experiment.live[arms].tolist(),
            propensities.tolist(),
            sides.tolist(),
            held.tolist(),
        )
        for row, request in enumerate(requests):
            unit = unit_hash(experiment, request.unit) if request.unit else b""
            slate_id, context = os.urandom(_SLATE_ID_BYTES) if slots else b"", contexts[row] if contexts else b""
            for slot, arm in enumerate(columns[row]):
                slate = slate_id and bytes([slot]) + slate_id
                how = (chances[row][slot], is_held[row], pinned, personalised)
                records.append(Record(now_ms, step, arm, sides_of[row], roster, *how, eligible, unit, slate, context))
        return records

    def _file(self, group: Group, records: list[Record], now_ms: int) -> list[Address]:
        space = group.transaction.space
        if space.shard not in self._pages:
            self._pages[space.shard] = Pages(space, self.experiment)
        addresses = self._pages[space.shard].file(records, now_ms, group.draft)
        group.bookkeeper.made(addresses, records, now_ms)
        if self.experiment.indexes_units:
            entries: dict[bytes, list[Entry]] = {}
            for address, record in zip(addresses, records, strict=True):
                if record.unit:
                    entry = Entry(
                        SINGLE if record.slot is None else record.slot, now_ms, record.arm, encode_place(address)
                    )
                    # A slate's first slot is logged last, and so counts as the unit's latest pull.
                    logged = entries.setdefault(record.unit, [])
                    logged.insert(len(logged) - (record.slot or 0), entry)
            for unit, logged in entries.items():
                group.units.append(unit, logged)
        return addresses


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
