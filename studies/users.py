"""A/A tests in which a few users make most of the visits, through the service's own code: `python -m studies.users`."""

import asyncio
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np

from afterpull.schema.definition import Definition
from afterpull.schema.messages import Long, Select
from afterpull.stats.analysis import Analysis
from afterpull.stats.figures import stats_of
from afterpull.stats.verdict import verdict_of
from afterpull.store.sqlite import SqliteStore
from afterpull.worker.worker import Worker

from .markdown import print_table
from .parallel import in_parallel

EXPERIMENTS, USERS, LOOKS, VISITS_PER_LOOK = 500, 2_000, 4, 400
_WINDOW = 10
_VISITS_TAIL = 1.0  # Pareto's shape: the busiest 1% of the users make about half of the visits


class _Clock:
    ms = 1_800_000_000_000

    def now_ms(self) -> int:
        return self.ms

    def may_expire(self, since_ms: int, lifetime_ms: float) -> bool:
        return True

    def may_have_jumped(self, since_ms: int) -> bool:
        return False

    async def synchronise(self, store: object) -> None:
        pass


async def _experiment(sticky: bool, seed: int, folder: str) -> tuple[bool, bool]:
    rng, clock, named = np.random.default_rng([seed, sticky]), _Clock(), False
    visiting, buying = 1 + rng.pareto(_VISITS_TAIL, USERS), rng.beta(0.4, 1.6, USERS)
    fields = {"window_seconds": _WINDOW, "sticky_seconds": _WINDOW * sticky, "long_max": 5, "cap_rewards": True}
    definition = Definition.model_validate({"arms": ["a", "b"], "holdout": {"arm": "a", "share": 0.3}, **fields})
    async with Worker(SqliteStore(f"{folder}/a.db", 60), clock=clock, rng=rng, deadline=60).running(
        background=False
    ) as worker:
        await worker.put("ads", definition)
        for _ in range(LOOKS):
            users = rng.choice(USERS, VISITS_PER_LOOK, p=visiting / visiting.sum()).tolist()
            pulls = await asyncio.gather(*(worker.select(Select(experiment="ads", unit=str(user))) for user in users))
            bought = np.flatnonzero(rng.random(len(users)) < buying[users]).tolist()
            await worker.feedback([Long(pull_id=pulls[at][0]["pull_id"], reward=1, event_id=str(at)) for at in bought])
            clock.ms += (_WINDOW + 1) * 1000
            analysis = Analysis(await worker.snapshot("ads"))
            named |= verdict_of(analysis)["winner"] is not None
    lift = stats_of(analysis)["holdout"]["lift"]
    return named, lift["lower"] <= 0 <= lift["upper"]


def experiment(case: tuple[bool, int]) -> tuple[bool, bool]:
    """Whether a winner was ever named, and whether the lift's last interval holds 0."""
    with TemporaryDirectory() as folder:
        return asyncio.run(_experiment(*case, folder))


if __name__ == "__main__":
    found = np.reshape(in_parallel(experiment, product((False, True), range(EXPERIMENTS))), (2, EXPERIMENTS, 2))
    rows = (
        [name, *(f"{it:.1%}" for it in one.mean(axis=0))]
        for name, one in zip(("not sticky", "sticky"), found, strict=True)
    )
    print_table(["pulls", "ever named a winner", "the lift's interval holds 0"], rows)
