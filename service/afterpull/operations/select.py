"""Turning select requests into pulls."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from afterpull_policies.algorithms.catalog import POLICIES
from afterpull_policies.arrays import Bools
from afterpull_policies.choosing.chooser import Chooser
from afterpull_policies.evidence.totals import serve_terms

from ..engine.clock import to_text
from ..engine.view import View
from ..schema.messages import Pull, Selection
from ..schema.problems import Problem
from ..storage.experiment import Experiment, StoredState
from ..storage.keys import (
    DELAYS,
    PULLS_A_PAGE,
    SECRET_LENGTH,
    STATE,
    TIMELINE,
    cohort_bucket,
    pages_from,
    pull_id_prefix,
)
from ..storage.record import HEADER, HOLDOUT, NO_GROUP
from ..storage.store import HEAD, Change
from ..storage.tallies import Tallies
from .feedback import add_terms


class Choice(NamedTuple):
    """The pulls of the requests that share a subset of the arms."""

    arms: list[int]  # positions in the definition
    propensities: list[float]
    held: list[bool]
    grouped: bool  # whether the holdout applied; only such pulls count towards lift
    eligible: bytes


class Selector:
    """What a worker keeps between selects of one experiment: the chooser, and the page that it is filling."""

    def __init__(self, view: View, tallies: Tallies, rng: np.random.Generator) -> None:
        self.tallies = tallies
        self._view = view
        self._experiment = experiment = tallies.experiment
        self._rng = rng
        self._stored = view.state
        self._state = view.state.state(experiment)
        self._chooser = Chooser(POLICIES[experiment.definition.policy], self._state, rng, experiment.newcomers)
        self._slots: list[int] = experiment.live.tolist()
        self._page, self._page_ms, self._room = "", 0, 0

    async def select(self, requests: Sequence[Selection], now_ms: int, change: Change) -> list[list[Pull] | Problem]:
        experiment = self._experiment
        # Should this clock lag the one that closed a cohort, the pull still must not join that cohort.
        now_ms = max(
            now_ms, experiment.created_ms + int(np.ceil(self._view.fence * experiment.rules.cohort_width * 1000))
        )
        await self._observe(sum(request.count for request in requests), now_ms, change)

        by_subset: dict[tuple[str, ...], list[int]] = {}
        for number, request in enumerate(requests):
            by_subset.setdefault(tuple(request.eligible or ()), []).append(number)
        answers: list[list[Pull] | Problem] = [[]] * len(requests)
        served: Counter[int] = Counter()
        for subset, numbers in by_subset.items():
            try:
                choice = self._choose([requests[number] for number in numbers], _mask(experiment, subset))
            except Problem as problem:
                for number in numbers:
                    answers[number] = problem
                continue
            pulls = iter(self._record(choice, now_ms, change, served))
            for number in numbers:
                answers[number] = list(islice(pulls, requests[number].count))

        age = experiment.age(now_ms)
        cohort, terms = cohort_bucket(max(experiment.rules.cohort(age), self._view.fence)), serve_terms(age)
        for slot, pulls_served in served.items():
            add_terms(change, slot, cohort, terms, pulls_served)
        if self._chooser.state is not self._state:
            change.put[HEAD][STATE] = StoredState.of(self._chooser.state, experiment).model_dump_json().encode()
        return answers

    async def _observe(self, count: int, now_ms: int, change: Change) -> None:
        view, tallies, chooser, live = self._view, self.tallies, self._chooser, self._experiment.live
        evidence = tallies.evidence(live, now_ms)
        modelling = chooser.policy.models_delay and chooser.is_stale(evidence, count)
        if modelling:
            found = await view.read({TIMELINE: None, DELAYS: None})
            tallies.load_timeline(found[TIMELINE])
            tallies.load_delays(found[DELAYS])
        elif tallies.timeline_is_due(now_ms):
            tallies.load_timeline((await view.peek({TIMELINE: None}))[TIMELINE])
        if tallies.timeline_is_due(now_ms):
            tallies.timeline = tallies.timeline_until(now_ms).thinned()
            change.put[TIMELINE] = tallies.timeline_cells()
        if self._stored is not view.state:
            self._stored, self._state = view.state, view.state.state(self._experiment)
        chooser.adopt(self._state)
        chooser.observe(tallies.evidence(live, now_ms, history=True) if modelling else evidence, count)

    def _choose(self, requests: list[Selection], eligible: Bools | None) -> Choice:
        count = sum(request.count for request in requests)
        bits = b"" if eligible is None else np.packbits(eligible).tobytes().rstrip(b"\0")
        holdout = self._experiment.definition.holdout
        control = self._experiment.position_of[holdout.arm] if holdout else 0
        if holdout is None or (eligible is not None and not eligible[0, control]):
            draw = self._chooser.draw(count, eligible)
            return Choice(draw.arms[0].tolist(), draw.propensities[0].tolist(), [False] * count, False, bits)

        held = np.concatenate([self._lots(request) for request in requests]) < holdout.share
        arms, propensities = np.full(count, control), np.ones(count)
        if not held.all():
            draw = self._chooser.draw(count - int(held.sum()), eligible)
            arms[~held], propensities[~held] = draw.arms[0], draw.propensities[0]
        return Choice(arms.tolist(), propensities.tolist(), held.tolist(), True, bits)

    def _lots(self, request: Selection) -> np.ndarray:
        """A number in [0, 1) a pull. A user's never changes, so a larger share keeps those already held out."""
        if request.unit is None:
            return self._rng.random(request.count)
        digest = hashlib.blake2b(request.unit.encode(), key=self._experiment.salt.encode(), digest_size=6).digest()
        return np.full(request.count, int.from_bytes(digest) / 2**48)

    def _record(self, choice: Choice, now_ms: int, change: Change, served: Counter[int]) -> list[Pull]:
        experiment, slots = self._experiment, self._slots
        control, treated = experiment.groups if experiment.groups and choice.grouped else (NO_GROUP, NO_GROUP)
        roster, pack, eligible = experiment.roster, HEADER.pack, choice.eligible
        decisions = list(zip(choice.arms, choice.propensities, choice.held, strict=True))
        records = [
            pack(now_ms, slots[arm], control if held else treated, roster, propensity, HOLDOUT * held) + eligible
            for arm, propensity, held in decisions
        ]
        for arm, pulls in Counter(choice.arms).items():
            served[slots[arm]] += pulls
        if choice.grouped:
            served.update(control if held else treated for held in choice.held)

        names, expires_at = (experiment.definition.arms, to_text(now_ms + round(experiment.rules.open_for * 1000)))
        return [
            {"pull_id": pull_id, "arm": names[arm], "propensity": propensity, "expires_at": expires_at, "holdout": held}
            for pull_id, (arm, propensity, held) in zip(self._file(records, now_ms, change), decisions, strict=True)
        ]

    def _file(self, records: list[bytes], now_ms: int, change: Change) -> list[str]:
        """Put records on this worker's pages, each under a random secret, and return their pull ids."""
        noise = base64.urlsafe_b64encode(os.urandom(len(records) * SECRET_LENGTH * 3 // 4)).decode()
        secrets = [noise[at : at + SECRET_LENGTH] for at in range(0, len(noise), SECRET_LENGTH)]
        pull_ids: list[str] = []
        while (start := len(pull_ids)) < len(records):
            if not self._room or not 0 <= now_ms - self._page_ms < self._experiment.page_span_ms:
                self._page = pages_from(now_ms) + os.urandom(3).hex()[:5]
                self._page_ms, self._room = now_ms, PULLS_A_PAGE
            batch = secrets[start : start + self._room]
            change.put[self._page].update(zip(batch, records[start : start + len(batch)], strict=True))
            prefix = pull_id_prefix(self._view.space, self._page)
            pull_ids += [prefix + secret for secret in batch]
            self._room -= len(batch)
        return pull_ids


def _mask(experiment: Experiment, subset: tuple[str, ...]) -> Bools | None:
    """A removed arm is passed over, since a backend may learn of a removal late."""
    if not subset:
        return None
    mask = np.zeros((1, len(experiment.live)), dtype=bool)
    for arm in subset:
        if (position := experiment.position_of.get(arm)) is not None:
            mask[0, position] = True
        elif arm not in experiment.slot_of:
            raise Problem("invalid", f"eligible: {arm!r} is not an arm of {experiment.name!r}. Add it to arms first.")
    if not mask.any():
        raise Problem("invalid", "eligible: all of these arms have been removed. Name at least one live arm.")
    return mask
