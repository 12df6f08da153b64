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
_LENGTH, _WINDOW, _LOOKS = 40, 20, 50  # the first two are in fixed-size tests
_SKEW = 1.0  # of the logarithm of an amount


class Case(NamedTuple):
    limit: float = 0.004
    delay: float = 0  # the median, in fixed-size tests
    sigma: float = 0
    users: int = 0  # if they repeat: their number
    size: float = 1  # the mean amount of an event; below 1, amounts are lognormal
    is_floor: bool = False  # a second arm then has 1.5 times the limit
    prompt: float = 0  # the share of the events that come at once, whatever the delay

    @property
    def breach(self) -> float:
        return self.limit / 3 if self.is_floor else self.limit * 3

    @property
    def fixed_size(self) -> int:
        """The pulls that a one-sided test at 5% needs, for a power of 80% against the breach."""
        square = 1 if self.size == 1 else self.size * np.exp(_SKEW**2)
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
    "at least 60%, at once": Case(limit=0.6, is_floor=True),
    "at least 10%, at once": Case(limit=0.1, is_floor=True),
    "at least 30%, a tenth of it at once and the rest after ten tests": Case(0.3, 10, is_floor=True, prompt=0.1),
    "at least an amount far below its maximum": Case(limit=0.005, size=0.02, is_floor=True),
}


def stops(case: Case, mean: float, length: float, runs: int = EXPERIMENTS) -> np.ndarray:
    """For each run, how many pulls the arm had when it was stopped. It is infinite if it never was."""
    rng, arms, pulls = np.random.default_rng(0), 1 + case.is_floor, round(case.fixed_size * length)
    shape, users, test = (pulls * arms, runs), None, case.fixed_size * arms
    arm = np.arange(pulls * arms)[:, None] % arms + np.zeros(runs, int)
    chance = np.where(arm, 1.5 * case.limit, mean) / case.size
    if case.users:
        users = rng.integers(case.users, size=shape)
        chance = chance * rng.gamma(0.5, 2, (case.users, runs))[users, np.arange(runs)]
    size = 1 if case.size == 1 else np.minimum(case.size * rng.lognormal(-(_SKEW**2) / 2, _SKEW, shape), 1)
    delay = case.delay * test * rng.lognormal(0, case.sigma, shape) * (rng.random(shape) >= case.prompt)
    terms = Signal("it", **{"at_least" if case.is_floor else "at_most": case.limit})
    rules = Rules(
        unreported="zero", window=(_WINDOW if case.is_floor else 100) * test, step_scale=100, signals=(terms,)
    )
    history = History(rules, arm, users, [Posted(SIGNAL, (rng.random(shape) < chance) * size, delay)])
    looks = np.r_[np.geomspace(test / 10, len(arm), _LOOKS), np.linspace(0, len(arm), _LOOKS)[1:]]
    stopped = np.full(runs, np.inf)
    for now in np.unique(looks.round().astype(int)).tolist():
        stopped[np.isinf(stopped) & (breaches(history.at(now))[SIGNAL][:, 0] > 0)] = now / arms
    return stopped


def row(case: Case) -> list[str]:
    at_limit = np.isfinite(stops(case, case.limit, _LENGTH)).mean()
    tests = stops(case, case.breach, _LENGTH if case.is_floor else 3 + 2 * case.delay) / case.fixed_size - case.delay
    median = f"{np.median(tests):.2f}" if np.isfinite(np.median(tests)) else f"over {_LENGTH}"
    return [f"{at_limit:.1%}", f"{case.fixed_size:,}", median, f"{np.mean(tests <= 2):.0%}"]


if __name__ == "__main__":
    columns = ["limit", "ever stopped at the limit", "a fixed-size test, pulls", "median stop, in tests", "within two"]
    print_table(columns, ([name, *it] for name, it in zip(CASES, in_parallel(row, CASES.values()), strict=True)))
