"""Many runs' pulls and events as flat arrays, for the studies whose users repeat or whose amounts pass the cap."""

from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.entries import CLUSTERS, Events, Pulls
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.table import Table
from afterpull_policies.evidence.totals import Totals


class Posted(NamedTuple):
    """One kind of event. Each array has the shape (pulls, runs), and an amount of 0 is not posted."""

    kind: int
    amount: Floats
    delay: Floats
    square: Floats | None = None  # if it is not the amount's


class History:
    """One pull in each unit of time. `arms` and `users` have the shape (pulls, runs)."""

    def __init__(self, rules: Rules, arms: Ints, users: Ints | None, posted: list[Posted]) -> None:
        self._rules, self._arms, self._users, self._posted = rules, arms, users, posted
        self._table, self._now = Table.empty(arms.shape[1], arms.max() + 1), 0
        self._totals = Totals.zeros(*self._table.shape)

    def at(self, now: int) -> Evidence:
        """Each call must be later than the one before."""
        time, rules = np.arange(len(self._arms))[:, None] + 0 * self._arms, self._rules
        self._table.merge(now, rules)
        pulls = self._pulls((self._now <= time) & (time < now))
        self._table.add_pulls(pulls, rules)
        np.add.at(self._totals.pulls, (pulls.run, pulls.arm), 1)
        for kind, amount, delay, square in self._posted:
            new = (amount > 0) & (self._now <= time + delay) & (time + delay < now)
            squares = amount[new] ** 2 if square is None else square[new]
            events = Events(np.ones(new.sum()), amount[new], squares, delay[new], np.zeros(new.sum()))
            self._table.add_events(kind, self._pulls(new), events, rules)
        self._now = now
        return Evidence(rules, self._totals, now, self._table)

    def _pulls(self, chosen: np.ndarray) -> Pulls:
        time, run = np.nonzero(chosen)
        cluster = None if self._users is None else self._users[chosen] % CLUSTERS
        plain = np.zeros_like(run)
        return Pulls(time * 1.0, self._rules.step(time), plain, plain, self._arms[chosen], run, plain + 1.0, cluster)
