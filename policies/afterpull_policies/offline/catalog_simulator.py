"""Playing a policy in a catalogue scenario, one run at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..decide.policy import refit_interval
from ..decide.ranking import Asked, Ranked
from ..evidence.contexts import Request
from ..evidence.entries import NO_SLOT
from ..evidence.features import encode_features
from .catalog import SCORE, CatalogScenario, Offers
from .catalog_player import CatalogPlayer
from .environment import Rewards
from .history import Lesson
from .ledger import Batch
from .simulator import posting_times, rules_of

TOP_SCORE = "top-score"
CATALOG_POLICIES = ("thompson", "uniform", TOP_SCORE)
_MOST_CANDIDATES_AT_ONCE = 20_000


class Round(NamedTuple):
    """Some consecutive ones."""

    first: int
    offers: Offers
    positions: Ints  # (rounds, slots)
    probabilities: list[Floats]  # for each round, (slots, candidates)
    posted: Rewards


class CatalogSimulator:
    def __init__(
        self,
        world: CatalogScenario,
        policy: str,
        seed: int,
        upload_every: int | None = None,
        imports: Sequence[Lesson] = (),
    ) -> None:
        self._world, self._policy, self._upload_every = world, policy, upload_every or world.upload_every
        self._rules = rules_of(world, 1, self._upload_every)
        self._rng = np.random.default_rng([seed, 1])
        ranks_by = "uniform" if policy == TOP_SCORE else policy
        self.player = CatalogPlayer(self._rules, ranks_by, seed, world.rounds, imports)
        self.slots: Floats = np.array(world.slots or [1.0])

    def stretches(self) -> Iterator[Round]:
        first, longest = 0, min(_MOST_CANDIDATES_AT_ONCE // self._world.candidates, math.ceil(self._rules.cohort_width))
        while count := min(refit_interval(first, 1), longest, self._world.rounds - first):
            self.player.refit_if_due(first, first)
            yield self._play(first, count)
            first += count

    def _play(self, first: int, count: int) -> Round:
        world, slots = self._world, len(self.slots)
        offers = world.offers(first, count, self._rng)
        contexts = list(map(encode_features, offers.contexts))
        drawn = self._draw(contexts, offers)
        positions = np.vstack([it.positions for it in drawn])
        posted = world.pull_among(offers, positions, self._rng).as_posted(self._rules)
        time = np.arange(first, first + count, dtype=float).repeat(slots)
        slot = np.tile(np.arange(slots) + NO_SLOT + bool(world.slots), count)
        requests = [
            Request(context, shown=candidates.shown(at))
            for context, candidates, row in zip(contexts, offers.candidates, positions.tolist(), strict=True)
            for at in row
        ]
        self.player.record(
            Batch.in_one_column(posted, *posting_times(time, posted, self._upload_every), time, slot), requests
        )
        return Round(first, offers, positions, [it.probabilities for it in drawn], posted)

    def _draw(self, contexts: list[bytes], offers: Offers) -> list[Ranked]:
        slots = len(self._world.slots) or None
        if self._policy == TOP_SCORE:
            orders = (np.argsort([-it[SCORE] for it in offer.features], kind="stable") for offer in offers.candidates)  # type: ignore[operator]
            return [Ranked.fixed(it[: slots or 1].tolist(), len(it)) for it in orders]
        asked = [Asked(context, it, slots) for context, it in zip(contexts, offers.candidates, strict=True)]
        drawn = self.player.ranker.draw(asked)
        # A slate that guardrails have cut short is filled up by the backend, with the arms that were sent first.
        return [it if it.positions.size == len(self.slots) else _filled(it, len(self.slots)) for it in drawn]


def _filled(ranked: Ranked, slots: int) -> Ranked:
    size = ranked.probabilities.shape[1]
    rest = Ranked.fixed(np.setdiff1d(range(size), ranked.positions)[: slots - ranked.positions.size].tolist(), size)
    return Ranked(np.hstack([ranked.positions, rest.positions]), np.vstack([ranked.probabilities, rest.probabilities]))
