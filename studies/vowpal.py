"""Vowpal Wabbit's SquareCB in a scenario. It gets each reward when the window closes, as Personalizer gives it."""

from collections import deque

import numpy as np
from vowpalwabbit import Workspace

from afterpull_policies.offline.scenario import Scenario

OPTIONS = "--cb_explore_adf --squarecb -q ca -l 0.005 --quiet"
_ROUNDS_AT_ONCE = 1_000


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


def shared_features(context: dict) -> str:
    features = (f"{name}={value}" if isinstance(value, str) else f"{name}:{value}" for name, value in context.items())
    return " ".join(["shared |c all", *features])


def _drawn(probabilities: list[float], luck: float) -> int:
    for arm, probability in enumerate(probabilities):
        if (luck := luck - probability) < 0:
            return arm
    return len(probabilities) - 1
