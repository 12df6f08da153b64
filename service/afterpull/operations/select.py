"""Turning select requests into pulls."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from afterpull_policies.arrays import Bools
from afterpull_policies.choosing.decision import Decision

from ..engine.clock import to_text
from ..engine.transaction import Transaction
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..storage.experiment import Experiment
from ..storage.record import NO_SIDE, Record
from ..storage.roster import encode_eligible
from .deciding import Decider
from .group import Group
from .holdout import held_out
from .pages import Pages
from .repeats import Answer


class Selector:
    """Makes the pulls of one definition. Each is on record, with its true propensity, when its group commits."""

    def __init__(self, transaction: Transaction, experiment: Experiment, rng: np.random.Generator) -> None:
        self.experiment = experiment
        self._rng = rng
        self._decider = Decider(transaction, experiment, rng)
        self._pages = Pages(transaction.space.name, experiment)

    async def select(self, group: Group, requests: Sequence[Selection]) -> list[Answer]:
        experiment = self.experiment
        # Should this clock lag the one that closed a cohort, the pull still must not join that cohort.
        now_ms = max(group.now_ms, experiment.cohort_start_ms(group.fence))
        await self._decider.prepare(sum(request.count for request in requests), now_ms)
        step = int(experiment.rules.step(group.transaction.cache.totals["served"][experiment.arm_columns].sum()))

        by_subset: dict[tuple[str, ...], list[int]] = {}
        for number, request in enumerate(requests):
            by_subset.setdefault(tuple(request.eligible or ()), []).append(number)
        answers: list[Answer] = [[]] * len(requests)
        for subset, numbers in by_subset.items():
            try:
                decision = Decision(eligible_mask(experiment, subset))
            except Problem as problem:
                for number in numbers:
                    answers[number] = problem
                continue
            records = self._choose([requests[number] for number in numbers], decision, now_ms, step)
            pulls = iter(self._file(group, records))
            for number in numbers:
                answers[number] = list(islice(pulls, requests[number].count))
        self._decider.save_state(group.draft.change)
        return answers

    def _choose(self, requests: list[Selection], decision: Decision, now_ms: int, step: int) -> list[Record]:
        experiment, holdout = self.experiment, self.experiment.definition.holdout
        count = sum(request.count for request in requests)
        arms, propensities = np.zeros(count, np.intp), np.ones(count)
        held, sides = np.zeros(count, bool), np.full(count, NO_SIDE)
        if holdout and experiment.sides:
            arms[:] = control = experiment.position_of[holdout.arm]
            if decision.eligible is None or decision.eligible[0, control]:
                draws = (held_out(experiment, holdout.share, it.unit, it.count, self._rng) for it in requests)
                held = np.concatenate(list(draws))
                sides = np.where(held, *experiment.sides)
        if treated := count - int(held.sum()):
            draw = self._decider.chooser.draw(treated, decision)
            arms[~held], propensities[~held] = draw.arms[0], draw.propensities[0]
        roster, eligible = experiment.roster, encode_eligible(decision.eligible)
        chosen = zip(experiment.live[arms].tolist(), sides.tolist(), propensities.tolist(), held.tolist(), strict=True)
        return [
            Record(now_ms, step, arm, side, roster, propensity, is_held, eligible=eligible)
            for arm, side, propensity, is_held in chosen
        ]

    def _file(self, group: Group, records: list[Record]) -> list[Pull]:
        experiment, now_ms = self.experiment, records[0].time_ms
        group.bookkeeper.made(records)
        expires_at = to_text(now_ms + round(experiment.rules.open_for * 1000))
        return [
            {
                "pull_id": address.pull_id,
                "arm": str(experiment.columns[record.arm]),
                "propensity": record.propensity,
                "expires_at": expires_at,
                "holdout": record.holdout,
            }
            for address, record in zip(self._pages.file(records, now_ms, group.draft), records, strict=True)
        ]


def eligible_mask(experiment: Experiment, subset: Sequence[str]) -> Bools | None:
    """A removed arm is passed over, since a backend may learn of a removal late."""
    if not subset:
        return None
    positions = list(map(experiment.position_of.get, subset))
    if None in positions:
        for arm in subset:
            if arm not in experiment.column_of:
                raise Problem(
                    "invalid", f"eligible: {arm!r} is not an arm of {experiment.name!r}. Add it to arms first."
                )
        if not (positions := [position for position in positions if position is not None]):
            raise Problem("invalid", "eligible: all of these arms have been removed. Name at least one live arm.")
    mask = np.zeros(len(experiment.live), dtype=bool)
    mask[np.array(positions)] = True
    return mask[None]
