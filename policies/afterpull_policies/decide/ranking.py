"""Thompson sampling among a catalogue's candidates. Its cost depends on the candidates alone.

A candidate's draws are its estimate times noise. A pull goes by one of the draws, so its propensity is exactly the
share of them that the candidate wins.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.candidates import Candidates
from ..evidence.contexts import Context
from ..evidence.entries import NO_SLOT
from ..evidence.features import codes_of
from ..model.context.model import DRAWS
from ..model.features.model import FeatureModel
from .boosts import boosted, log_boosts
from .offer_counts import OfferCounts
from .slates import BLIND_DEVIATION, Slates, ranked, slot_scores_of

_MOST_CANDIDATES = 500
_CANDIDATES_AT_ONCE = 2_000  # their draws fit in the processor's cache
# An arm's own effect is explored as far as its further offers could both measure it and repay that.
# As in a confidence bound, that grows with the logarithm of the offers, so no arm is ever dropped for good.
_OWN_TEMPERING, _TO_REPAY = 0.35, 40.0
_SHARED_TEMPERING = 0.3  # requests that differ already try features that differ
_LEAST_DEVIATION = 1e-3


class Asked(NamedTuple):
    """So many `times` a pull or a slate, for one visitor."""

    context: Context
    candidates: Candidates
    slots: int | None = None  # None for single pulls
    times: int = 1
    pinned: int | None = None  # the candidate that has the first slot


class Ranked(NamedTuple):
    positions: Ints  # (count, slots): among the candidates
    probabilities: Floats  # (slots, candidates)

    @classmethod
    def fixed(cls, positions: Sequence[int], candidates: int, count: int = 1) -> "Ranked":
        return cls(
            np.tile(np.array(positions, np.intp), (count, 1)), np.equal.outer(positions, range(candidates)) * 1.0
        )


def sound_positions(arms: Sequence[str], stopped: Container[str], pinned: int | None) -> list[int]:
    """Those of the arms that are not stopped. A pinned arm stays, and so does the first if none is left."""
    return [at for at, arm in enumerate(arms) if arm not in stopped or at == pinned] or [0]


class Ranker:
    def __init__(self, rng: np.random.Generator, counts: OfferCounts, *, learns: bool, floor: float) -> None:
        self._rng, self._counts, self._learns, self._floor = rng, counts, learns, floor
        self.model: FeatureModel | None = None
        self.stopped: Container[str] = ()
        self._renew_noise()

    def use(self, model: FeatureModel | None) -> None:
        if self._learns and model is not self.model:
            self.model = model
            self._counts.note_new_model()
            self._renew_noise()

    def preview(self, requests: Sequence[Asked]) -> list[Ranked]:
        """As `draw`, but nothing is counted."""
        return self._ranked(requests, is_served=False)

    def draw(self, requests: Sequence[Asked]) -> list[Ranked]:
        return self._ranked(requests, is_served=True)

    def _ranked(self, requests: Sequence[Asked], *, is_served: bool) -> list[Ranked]:
        free = list(map(self._free, requests))
        narrowed = [_narrowed(*pair) for pair in zip(requests, free, strict=True)]
        drawn = iter(self._drawn([it for it in narrowed if it], is_served=is_served))
        return [_widened(it, its, rest and next(drawn)) for it, its, rest in zip(requests, free, narrowed, strict=True)]

    def _free(self, request: Asked) -> list[int] | None:
        """The candidates that the policy may choose among. None if that is all of them."""
        arms, pinned = request.candidates.arms, request.pinned
        if pinned is None and not (self.stopped and any(map(self.stopped.__contains__, arms))):
            return None
        return [at for at in sound_positions(arms, self.stopped, pinned) if at != pinned]

    def _drawn(self, requests: Sequence[Asked], *, is_served: bool) -> list[Ranked]:
        found = dict[int, Ranked]()
        for numbers, slates, codes in self._slates(requests) if requests else ():
            positions = slates.sample_arms(requests[numbers[0]].times, self._rng)
            found |= zip(numbers, map(Ranked, positions, slates.probabilities(codes.shape[1])), strict=True)
            if is_served:
                self._counts.add(codes, positions.reshape(len(codes), -1))
        return [found[number] for number in range(len(requests))]

    def _slates(self, requests: Sequence[Asked]) -> Iterator[tuple[list[int], Slates, Ints]]:
        """For requests that are alike in shape: their numbers, what they can be shown, and their candidates' codes."""
        offers = [request.candidates for request in requests]
        codes = np.array(codes_of(chain.from_iterable(offer.arms for offer in offers)), np.int64)
        gains, costs, deviation = self._estimates(requests, codes)
        boosts = np.concatenate(
            [log_boosts(it.boosts) if it.boosts else np.zeros(len(it.arms), np.float32) for it in offers]
        )
        alike: dict[tuple[int, int | None, int, int, bool], list[int]] = {}
        for number, (_, offer, slots, count, pinned) in enumerate(requests):
            is_random = not self._learns or (self.model is None and not offer.is_boosted)
            alike.setdefault((len(offer.arms), slots, int(pinned is not None), count, is_random), []).append(number)
        random_share = self._floor + (1 - self._floor) * (self.model.random_share if self.model else 0)
        starts = np.cumsum([0, *(len(offer.arms) for offer in offers)])
        for (size, slots, taken, _, is_random), numbers in alike.items():
            filled = min(slots or 1, size)
            slot_scores = slot_scores_of(self._slot_draws, filled, taken)
            for first in range(0, len(numbers), at_once := _CANDIDATES_AT_ONCE // size):
                at = starts[part := numbers[first : first + at_once], None] + np.arange(size)
                # Noise goes by the order of the names' codes, so that the order of the candidates does not matter.
                draws = self._noise[codes[at].argsort(axis=1).argsort(axis=1)] * deviation[at][..., None]
                draws += gains[at][..., None]
                if costs is None:
                    draws += boosts[at][..., None]
                else:
                    draws = boosted(np.exp(draws) - costs[at][..., None], boosts[at])
                positions = ranked(draws.mT, slot_scores, None)
                yield (
                    part,
                    Slates(positions, np.arange(size), np.array([[1.0 if is_random else random_share]])),
                    codes[at],
                )

    def _estimates(self, requests: Sequence[Asked], codes: Ints) -> tuple[Floats, Floats | None, Floats]:
        """The logarithm of the gains, the costs, and the noise on that logarithm."""
        offers, gains, costs = [request.candidates for request in requests], np.zeros(len(codes)), None
        deviation = np.full(len(codes), BLIND_DEVIATION)
        if model := self.model:
            estimated = model.estimated([it.context for it in requests], offers)
            offered = np.repeat([it.times * (it.slots or 1) for it in requests], [len(it.arms) for it in offers])
            _, of_arms, loading, rate = model.doubt
            own = 1 / (1 / of_arms[:, estimated.arm] + rate[:, None] * self._counts.new_pulls(codes))
            learnable = own * rate[:, None] * (self._counts.offers(codes) + offered)
            own *= _OWN_TEMPERING * np.log1p(learnable / _TO_REPAY)
            deviation = np.sqrt(loading**2 @ own + _SHARED_TEMPERING**2 * estimated.variance + _LEAST_DEVIATION**2)
            gains, costs = np.log(estimated.gains) - deviation**2 / 2, estimated.costs  # so the draws keep its mean
        return gains.astype(np.float32), costs, deviation.astype(np.float32)

    def _renew_noise(self) -> None:
        half = self._rng.standard_normal((_MOST_CANDIDATES, DRAWS // 2), np.float32)
        self._noise, self._slot_draws = np.hstack([half, -half]), None
        if self.model:
            log_factor, variance = self.model.slots[:, None, NO_SLOT + 1 :, None]
            self._slot_draws = log_factor + np.sqrt(variance) * self._rng.standard_normal((variance.size, DRAWS))


def _narrowed(request: Asked, free: list[int] | None) -> Asked | None:
    """For the slots that are left to fill among the `free` candidates, if any is."""
    if free is None:
        return request
    slots = (request.slots or 1) - (request.pinned is not None)
    return request._replace(candidates=request.candidates.at(free), slots=slots) if slots and free else None


def _widened(request: Asked, free: list[int] | None, rest: Ranked | None) -> Ranked:
    if free is None and rest:
        return rest
    size = len(request.candidates.arms)
    first = Ranked.fixed([] if request.pinned is None else [request.pinned], size, request.times)
    if not rest:
        return first
    probabilities = np.zeros((len(rest.probabilities), size))
    probabilities[:, free] = rest.probabilities
    return Ranked(
        np.hstack([first.positions, np.array(free)[rest.positions]]), np.vstack([first.probabilities, probabilities])
    )
