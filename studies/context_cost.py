"""What the context model costs as history grows: `python -m studies.context_cost`."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull.store.examples import encode_examples
from afterpull_policies.decide.decision import Decision
from afterpull_policies.evidence.features import encode_features
from afterpull_policies.model.context.learning import learn
from afterpull_policies.offline.environment import Rewards, Visits
from afterpull_policies.offline.simulator import Simulator

from .markdown import print_table

USUAL, TIMES = 300_000, 10
_GROUP = 64


class Strangers:
    """Every visitor has a new context, with an id and a timestamp in it: the worst case for memory."""

    arm_names, kappa, window, unreported, rounds = tuple("abcdefghij"), 0.0, 500_000.0, "zero", USUAL * TIMES

    def visits(self, first_round: int, count: int, rng: np.random.Generator) -> Visits:
        device, age = rng.integers(3, size=count), rng.uniform(18, 80, count)
        values = 0.01 * (1 + (device[:, None] == np.arange(10)))
        rows = enumerate(zip(device.tolist(), age.tolist(), strict=True), first_round)
        return Visits(
            values, contexts=[{"device": str(it), "age": years, "id": f"u{at}", "sent": at} for at, (it, years) in rows]
        )

    def pull_for(self, visits: Visits, first_round: int, arms: np.ndarray, rng: np.random.Generator) -> Rewards:
        chance, luck = np.take_along_axis(visits.values, arms, axis=1), rng.random(arms.shape)
        return Rewards((luck < 5 * chance) * 1.0, (luck < chance) * 1.0, rng.exponential(5_000, arms.shape))


def least_seconds(work, times: int) -> float:
    return min(-time.perf_counter() + (work(), time.perf_counter())[1] for _ in range(times))


def costs(simulator: Simulator, contexts: list[bytes]) -> list[str]:
    examples, model, chooser = simulator._learner.examples, simulator.context_model, simulator._chooser
    fit = least_seconds(lambda: learn(examples, simulator.evidence(), model), 3)
    decide = least_seconds(lambda: chooser.draw(_GROUP, Decision(contexts=contexts)), 50) / _GROUP
    sizes = f"{len(encode_examples(examples)) / 1e6:.1f}", f"{model.draws.nbytes / 1e3:.0f}"
    return [f"{simulator.round:,}", f"{len(examples.rows):,}", *sizes, f"{fit:.2f}", f"{decide * 1e6:.0f}"]


if __name__ == "__main__":
    threadpool_limits(1)
    played, rows = Simulator(Strangers(), "thompson", runs=1, seed=0), []
    for stretch in played.stretches(USUAL):
        if played.round in (USUAL, USUAL * TIMES):
            rows.append(costs(played, [encode_features(it) for it in (stretch.visits.contexts * _GROUP)[:_GROUP]]))
    print_table(["pulls", "examples kept", "sample, MB", "model, kB", "one fit, s", "one decision, µs"], rows)
