"""Vowpal Wabbit's SquareCB in a scenario. It gets each reward when the window closes, as Personalizer gives it."""

import heapq
import math
from collections import deque

import numpy as np
from vowpalwabbit import Workspace

from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.offline.catalog import CatalogScenario
from afterpull_policies.offline.scenario import Scenario

OPTIONS = "--cb_explore_adf --squarecb -q ca -l 0.005 --quiet"
CATALOG_OPTIONS = "--cb_explore_adf --squarecb -q ca -l 0.05 --gamma_scale 1000 --quiet"
_ROUNDS_AT_ONCE = 1_000
_PLAIN = str.maketrans(" :|", "___")


def regret(scenario: Scenario, gamma_scale: float, seed: int = 0) -> float:
    learner, rng = Workspace(f"{OPTIONS} --gamma_scale {gamma_scale}"), np.random.default_rng(seed)
    arms, lost, waiting = len(scenario.arms), 0.0, deque()
    actions = [f"|a arm{arm}" for arm in range(arms)]
    for first in range(0, scenario.rounds, _ROUNDS_AT_ONCE):
        visits = scenario.visits(first, _ROUNDS_AT_ONCE, rng)
        outcomes = scenario.pull_for(visits, first, np.tile(np.arange(arms), (_ROUNDS_AT_ONCE, 1)), rng)
        rewards, values = (outcomes.long * (outcomes.delay <= scenario.window)).tolist(), visits.values.tolist()
        for row, luck in enumerate(rng.random(_ROUNDS_AT_ONCE).tolist()):
            shared = shared_features(visits.contexts[row] if visits.contexts else {})
            probabilities = learner.predict([shared, *actions])
            arm = _drawn(probabilities, luck)
            lost += max(values[row]) - values[row][arm]
            waiting.append((shared, arm, f"0:{-rewards[row][arm]}:{probabilities[arm]} "))
            if len(waiting) > scenario.window:
                shared, arm, label = waiting.popleft()
                learner.learn([shared, *actions[:arm], label + actions[arm], *actions[arm + 1 :]])
    learner.finish()
    return lost


def catalog_regret(world: CatalogScenario, reward: str, seed: int = 0) -> float:
    """Trained on the `short` reward as it comes, or on the `long` one when its window closes."""
    learner, rng = Workspace(CATALOG_OPTIONS), np.random.default_rng(seed)
    lost, waiting = 0.0, list[tuple[float, int, list[str]]]()
    centres = _mean_logarithms(world.offers(0, _ROUNDS_AT_ONCE, np.random.default_rng(seed)).candidates)
    for first in range(0, world.rounds, _ROUNDS_AT_ONCE):
        offers = world.offers(first, _ROUNDS_AT_ONCE, rng)
        outcomes = world.pull_among(offers, np.tile(np.arange(offers.arms.shape[1]), (_ROUNDS_AT_ONCE, 1)), rng)
        amounts, wait = outcomes.long * (outcomes.delay <= world.window), world.window
        if reward == "short":  # a click that has not come cannot be told from none, so all wait as long as clicks may
            amounts, wait = outcomes.short, np.quantile(outcomes.short_delay, 0.95)
        amounts, chosen = amounts.reshape(offers.arms.shape).tolist(), []
        for row, (context, candidates) in enumerate(zip(offers.contexts, offers.candidates, strict=True)):
            while waiting and waiting[0][0] < first + row:
                learner.learn(heapq.heappop(waiting)[2])
            actions = (_action(*it, centres) for it in zip(candidates.arms, candidates.features, strict=True))
            lines = [shared_features(context, constant=""), *actions]
            probabilities = learner.predict(lines)
            chosen.append(at := _drawn(probabilities, rng.random()))
            lines[at + 1] = f"0:{-amounts[row][at]}:{probabilities[at]} {lines[at + 1]}"
            heapq.heappush(waiting, (first + row + wait, first + row, lines))
        lost += offers.regret(np.array(chosen)[:, None], np.ones(1)).sum()
    learner.finish()
    return float(lost)


def _mean_logarithms(offers: list[Candidates]) -> dict[str, float]:
    features = [it for offer in offers for it in offer.features]
    numbers = [name for name, value in features[0].items() if not isinstance(value, str)]
    return {name: float(np.mean([_logarithm(it[name]) for it in features])) for name in numbers}


def _action(arm: str, features: dict, centres: dict[str, float]) -> str:
    """Numbers go in by their centred logarithm, since the learner does neither. The arm's id is crossed too."""
    named = (
        f"{name}:{_logarithm(it) - centres[name]}" if name in centres else f"{name}={it}".translate(_PLAIN)
        for name, it in features.items()
    )
    return f"|a {' '.join(named)} {arm}"


def _logarithm(number: float) -> float:
    return math.log(max(number, 1e-9))


def shared_features(context: dict, constant: str = "all") -> str:
    features = (f"{name}={value}" if isinstance(value, str) else f"{name}:{value}" for name, value in context.items())
    return " ".join([f"shared |c {constant}", *features])


def _drawn(probabilities: list[float], luck: float) -> int:
    for arm, probability in enumerate(probabilities):
        if (luck := luck - probability) < 0:
            return arm
    return len(probabilities) - 1
