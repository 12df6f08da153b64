"""How often a sound arm is stopped, and how soon one that is not: `python -m studies.guardrails`."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.signals import FURTHER, Signal
from afterpull_policies.inference.guardrails import breaches

from .histories import History, Posted
from .markdown import print_table
from .parallel import in_parallel

EXPERIMENTS, SIGNAL = 500, FURTHER[0]
_LENGTH, _LOOKS = 40, 60  # the first is in fixed-size tests


class Case(NamedTuple):
    limit: float = 0.004
    delay: float = 0  # the median, in fixed-size tests
    sigma: float = 0
    users: int = 0  # if they repeat: their number
    size: float = 1  # the mean amount of an event; below 1, amounts are exponential
    is_floor: bool = False

    @property
    def breach(self) -> float:
        return self.limit / 3 if self.is_floor else self.limit * 3

    @property
    def fixed_size(self) -> int:
        """The pulls that a one-sided test at 5% needs, for a power of 80% against the breach."""
        square = 1 if self.size == 1 else 2 * self.size
        at_limit, at_breach = (np.sqrt(it * (square - it)) for it in (self.limit, self.breach))
        return int(np.ceil(((ndtri(0.95) * at_limit + ndtri(0.8) * at_breach) / (self.breach - self.limit)) ** 2))


CASES = {
    "0.4%, at once": Case(),
    "0.4%, at a fixed delay of five tests": Case(delay=5),
    "0.4%, at a median delay of a quarter of a test": Case(delay=0.25, sigma=1),
    "0.4%, at a median delay of five tests": Case(delay=5, sigma=1),
    "5%, at once": Case(limit=0.05),
    "amounts far below their maximum": Case(limit=0.0005, size=0.02),
    "2%, with 300 users who differ": Case(limit=0.02, users=300),
    "at least 10%, at once": Case(limit=0.1, is_floor=True),
}


def stops(case: Case, mean: float, length: float, runs: int = EXPERIMENTS) -> np.ndarray:
    """For each run, how many pulls the arm had when it was stopped. It is infinite if it never was."""
    rng, pulls = np.random.default_rng(0), round(case.fixed_size * length)
    shape, users, chance = (pulls, runs), None, mean / case.size
    if case.users:
        users = rng.integers(case.users, size=shape)
        chance = chance * rng.gamma(0.5, 2, (case.users, runs))[users, np.arange(runs)]
    amount = (rng.random(shape) < chance) * (1 if case.size == 1 else rng.exponential(case.size, shape))
    delay = case.delay * case.fixed_size * rng.lognormal(0, case.sigma, shape)
    terms = Signal("it", **{"at_least" if case.is_floor else "at_most": case.limit})
    rules = Rules(unreported="zero", window=100 * case.fixed_size, step_scale=100, signals=(terms,))
    history, stopped = (
        History(rules, np.zeros(shape, int), users, [Posted(SIGNAL, amount, delay)]),
        np.full(runs, np.inf),
    )
    looks = np.r_[np.geomspace(case.fixed_size / 10, pulls, _LOOKS), np.linspace(0, pulls, _LOOKS)[1:]]
    for now in np.unique(looks.round().astype(int)).tolist():
        stopped[np.isinf(stopped) & (breaches(history.at(now))[SIGNAL][:, 0] > 0)] = now
    return stopped


def row(case: Case) -> list[str]:
    at_limit = np.isfinite(stops(case, case.limit, _LENGTH)).mean()
    tests = stops(case, case.breach, 3 + 2 * case.delay) / case.fixed_size - case.delay
    return [f"{at_limit:.1%}", f"{case.fixed_size:,}", f"{np.median(tests):.2f}", f"{np.mean(tests <= 2):.0%}"]


if __name__ == "__main__":
    columns = ["limit", "ever stopped at the limit", "a fixed-size test, pulls", "median stop, in tests", "within two"]
    print_table(columns, ([name, *it] for name, it in zip(CASES, in_parallel(row, CASES.values()), strict=True)))
