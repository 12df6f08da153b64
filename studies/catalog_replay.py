"""How often replay's 95% intervals cover the truth in logs with candidates: `python -m studies.catalog_replay`."""

from typing import Any
from unittest.mock import patch

import numpy as np

from afterpull.offline import replay
from afterpull.offline.simulating import environment_of
from afterpull_policies.offline.candidate_replay import _Player
from afterpull_policies.offline.catalog_simulator import CatalogSimulator

from .catalog_worlds import catalog
from .markdown import print_table
from .parallel import in_parallel

TRIALS, ROWS = 50, 6_000
POLICIES = ("uniform", "thompson")
# The policy that wrote each, the share of its rounds that keep their candidates, and changes to its world.
LOGS: dict[str, tuple[str, float, dict[str, Any]]] = {
    "at random": ("uniform", 1, {}),
    "at random, a tenth with candidates": ("uniform", 0.1, {}),
    "at random, in three slots": ("uniform", 0.3, {"slots": [1, 0.6, 0.3], "rounds": ROWS // 3}),
    "by thompson, a third with candidates": ("thompson", 0.33, {}),
    "by a ranker that never explores": ("top-score", 0.33, {}),
}


def generated_log(kind: str, seed: int, rows: int = ROWS) -> tuple[list[dict[str, Any]], list[np.ndarray]]:
    """With each candidate's true mean in each row."""
    (policy, share, changes), rng = LOGS[kind], np.random.default_rng(seed)
    world = catalog(rng, arms=300, life=None, candidates=6, rounds=rows) | {"score": {"signal": "short", "noise": 0.3}}
    world["signals"][1] |= {"chance": [0.6] * 300, "delay": {"kind": "fixed", "rounds": 100}}
    simulator, log, means = CatalogSimulator(environment_of(world | changes), policy, seed), [], []
    for _, offers, positions, probabilities, posted in simulator.stretches():
        is_logged = rng.random(len(positions)) < share
        for number, ((visit, slot), at) in enumerate(np.ndenumerate(positions)):
            offer, chances = offers.candidates[visit], probabilities[visit][slot].tolist()
            listed = zip(offer.arms, offer.features, chances, strict=True)
            candidates = [{"arm": arm, "features": its, "probability": it} for arm, its, it in listed]
            row = {"arm": offer.arms[at], "propensity": chances[at], "features": offer.features[at], "slot": slot}
            row |= {"short": posted.short[number, 0], "long": posted.long[number, 0]}
            log.append(row | offers.contexts[visit] | {"candidates": candidates if is_logged[visit] else None})
            means.append(np.append(offers.values[visit], offers.values[visit, at]) * simulator.slots[slot])
    return log, means


def covers(seed: int, kind: str, rows: int = ROWS) -> list[float]:
    """For each policy: whether its value is covered, whether its gain is, and that interval's width over the log's."""
    (log, means), truths, step = generated_log(kind, seed, rows), [], _Player.step

    def watched(player: _Player, rows: range) -> Any:
        scored = step(player, rows)
        truths.extend((wanted @ means[row][:-1], means[row][-1]) for row, _, wanted in scored)
        return scored

    columns = {it: it for it in ("arm", "short", "long", "propensity", "candidates", "features", "slot")}
    with patch.object(_Player, "step", watched):
        result = replay(log, POLICIES, fixed_delay=100, unreported="zero", seed=seed, **columns)
    found = []
    for value, (truth, logged) in zip(
        result.policies.values(), np.reshape(truths, (2, -1, 2)).mean(axis=1), strict=True
    ):
        lower, upper = value.gain.interval
        found += [
            value.interval[0] <= truth <= value.interval[1],
            lower <= truth - logged <= upper,
            (upper - lower) / logged,
        ]
    return found


if __name__ == "__main__":
    shares = {kind: np.mean(in_parallel(covers, range(TRIALS), kind=kind), axis=0) for kind in LOGS}
    heads = [head for policy in POLICIES for head in (f"`{policy}`", "its gain", "width")]
    print_table(["log", *heads], ([kind, *(f"{it:.0%}" for it in row)] for kind, row in shares.items()))
