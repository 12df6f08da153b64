"""Scenarios whose arms have features, come and go, and are offered a few at a time. docs/offline.md has the format."""

import json
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from ..arrays import Bools, Floats, Ints
from ..evidence.candidates import Candidates
from .delays import Positive, Rounds, Strict
from .environment import Rewards
from .funnel import FunnelScenario, NamedArm
from .world import Factor, FeatureValues, Segment

SCORE = "score"
_MOST_CANDIDATES = 500
_DRAWS_PER_CANDIDATE = 3


class CatalogArm(NamedArm):
    features: FeatureValues = Field({}, max_length=50)
    start: int = Field(0, alias="from")
    until: int | None = None
    weight: Positive = 1.0


class Shopper(Segment):
    tastes: dict[str, dict[str, dict[str, Factor]]] = Field({})


class Score(Strict):
    signal: str
    noise: Rounds


class Offers(NamedTuple):
    """What some consecutive rounds offer. Arrays have a row for each, and are padded with arm -1."""

    arms: Ints  # (rounds, candidates)
    chances: Floats  # (rounds, signals, candidates)
    values: Floats  # (rounds, candidates): -inf where it is padded
    contexts: list[FeatureValues]
    candidates: list[Candidates]

    def regret(self, positions: Ints, slots: Floats) -> Floats:
        """Of each round, from the candidate in each slot, shaped (rounds, slots), and each slot's factor."""
        best = np.sort(self.values, axis=1)[:, -len(slots) :] @ np.sort(slots)
        return np.asarray(best - np.take_along_axis(self.values, positions, 1) @ slots)


class CatalogScenario(FunnelScenario):
    arms: tuple[CatalogArm, ...] = Field(min_length=1, max_length=1_000_000)
    contexts: tuple[Shopper, ...] = ()
    candidates: int = Field(_MOST_CANDIDATES, ge=1, le=_MOST_CANDIDATES)
    score: Score | None = None

    @model_validator(mode="after")
    def _can_be_offered(self) -> Self:
        named = {name for it in self.contexts for name in it.tastes} | ({self.score.signal} if self.score else set())
        if unknown := named - set(self._signal_names):
            raise ValueError(f"tastes or score name {min(unknown)!r}, which is not a signal")
        features = {name for arm in self.arms for name in arm.features}
        if unknown := {name for it in self.contexts for taste in it.tastes.values() for name in taste} - features:
            raise ValueError(f"tastes name {min(unknown)!r}, which is not a feature of any arm")
        if any(it.eligible for it in self.contexts):
            raise ValueError("in a catalogue, a context has no eligible arms: candidates are drawn from all")
        start, until = np.sort(self._lives)
        rounds = np.r_[0, until[(until > 0) & (until < self.rounds)]]
        live = np.minimum(start.searchsorted(rounds, "right") - until.searchsorted(rounds, "right"), self.candidates)
        if live.min() < max(len(self.slots), 1):
            raise ValueError(f"in round {rounds[live.argmin()]}, too few arms can be offered")
        return self

    def offers(self, first_round: int, count: int, rng: np.random.Generator) -> Offers:
        rounds, segments = np.arange(first_round, first_round + count), self._segments(count, rng)
        arms, (starts, by_time) = self._offered(rounds, rng), self._drift
        chances = by_time[(starts.searchsorted(rounds, side="right") - 1)[:, None], :, arms]
        for segment in np.unique(segments).tolist() if self.contexts else ():
            chances[segments == segment] *= self._factors(self.contexts[segment], arms[segments == segment])
        chances = np.minimum(chances, 1).mT
        means = self._means(chances, arms)
        values = np.where(arms < 0, -np.inf, self._objective(means))
        if (is_unsound := ~np.isin(arms, self._sound_arms)).any():
            best_sound = np.where(is_unsound, -np.inf, values).max(axis=1, keepdims=True)
            values = np.where(np.isfinite(best_sound), np.minimum(values, best_sound), values)
        offered = [[self.arms[at] for at in row if at >= 0] for row in arms.tolist()]
        features = [[arm.features for arm in row] for row in offered]
        if self.score:
            scores = (means[self.score.signal] * rng.lognormal(0, self.score.noise, arms.shape)).tolist()
            features = [
                [it | {SCORE: score} for it, score in zip(*row, strict=False)]
                for row in zip(features, scores, strict=True)
            ]
        contexts: list[FeatureValues] = [self.contexts[at].context if self.contexts else {} for at in segments.tolist()]
        candidates = [Candidates([arm.name for arm in row], its) for row, its in zip(offered, features, strict=True)]
        return Offers(arms, chances, values, contexts, candidates)

    def pull_among(self, offers: Offers, positions: Ints, rng: np.random.Generator) -> Rewards:
        """`positions` is shaped (rounds, slots). The rewards have a row for each slot of each round."""
        chances = np.take_along_axis(offers.chances, positions[:, None], 2).swapaxes(0, 1)
        arms = np.take_along_axis(offers.arms, positions, 1).reshape(-1, 1)
        return self._drawn(list(chances.reshape(len(chances), -1, 1)), arms, rng)

    def _offered(self, rounds: Ints, rng: np.random.Generator) -> Ints:
        """Drawing with replacement and passing over repeats is the same as drawing without."""
        start, until = self._lives
        pool = np.flatnonzero((start <= rounds[-1]) & (until > rounds[0]))
        size, ends = min(self.candidates, len(pool)), self._weights[pool].cumsum()
        drawn = pool[ends.searchsorted(rng.random((len(rounds), _DRAWS_PER_CANDIDATE * size)) * ends[-1])]
        order = drawn.argsort(axis=1, kind="stable")
        is_first: Bools = np.empty(drawn.shape, bool)
        np.put_along_axis(is_first, order, np.diff(np.take_along_axis(drawn, order, 1), prepend=-1) != 0, 1)
        is_first &= (start[drawn] <= rounds[:, None]) & (rounds[:, None] < until[drawn])
        arms = np.take_along_axis(drawn, (~is_first).argsort(axis=1, kind="stable")[:, :size], 1)
        for row in np.flatnonzero(is_first.sum(axis=1) < size).tolist():
            found = drawn[row, is_first[row]]
            rest = np.setdiff1d(pool[(start[pool] <= rounds[row]) & (rounds[row] < until[pool])], found, True)
            rest = rest[(rng.exponential(size=len(rest)) / self._weights[rest]).argsort()]
            arms[row] = np.r_[found, rest, np.full(size, -1)][:size]
        return arms

    def _factors(self, shopper: Shopper, arms: Ints) -> Floats:
        """(rounds, candidates, signals)"""
        factors = np.ones((*arms.shape, len(self.signals)))
        for signal, by_arm in shopper.by_name.items():
            factors[..., self._signal_names.index(signal)] = np.array(by_arm)[arms]
        for signal, tastes in shopper.tastes.items():
            for feature, by_value in tastes.items():
                values, value = self._values_by_feature[feature]
                factors[..., self._signal_names.index(signal)] *= np.array([by_value.get(it, 1) for it in values])[
                    value[arms]
                ]
        return factors

    @cached_property
    def _values_by_feature(self) -> dict[str, tuple[list[str], Ints]]:
        """For each feature that a taste names: its values as JSON keys spell them, and each arm's among those."""
        found = {}
        for name in {name for it in self.contexts for taste in it.tastes.values() for name in taste}:
            cells = (arm.features.get(name) for arm in self.arms)
            values, value = np.unique(
                [it if isinstance(it, str) else json.dumps(it) for it in cells], return_inverse=True
            )
            found[name] = values.tolist(), value
        return found

    @cached_property
    def _lives(self) -> Ints:
        return np.array(
            [(arm.start, max(self.rounds if arm.until is None else arm.until, arm.start)) for arm in self.arms]
        ).T

    @cached_property
    def _weights(self) -> Floats:
        return np.array([arm.weight for arm in self.arms])
