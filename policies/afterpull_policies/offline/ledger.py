"""The offline counterpart of the store: it keeps the evidence, and holds rewards back until they are due."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.rules import DELAY_BINS, Rules
from ..evidence.timeline import Timeline
from ..evidence.totals import (
    ON_CLOSE,
    Delays,
    Evidence,
    History,
    Totals,
    delay_weight,
    long_terms,
    pair_terms,
    serve_terms,
    short_terms,
)
from .calendar import Calendar


class Pulls(NamedTuple):
    """Pulls in order of time, as flat arrays. A reward that is never posted is NaN."""

    cell: Ints  # arm · runs + run
    time: Floats
    short: Floats
    long: Floats
    delay: Floats
    due: Floats  # the first step that knows the long reward


class Ledger:
    def __init__(
        self, rules: Rules, runs: int, arms: int, *, end: float, history: bool, close_by_cohort: bool = True
    ) -> None:
        self._rules = rules
        self._totals = Totals.zeros(runs, arms)
        self._flat = {name: field.T.reshape(-1) for name, field in self._totals._asdict().items()}
        self._delays = Delays.zeros(runs, arms) if history else None
        self._timeline = Timeline.empty(runs, arms)
        self._arrivals = Calendar(rows=5)
        self._open: deque[Pulls] = deque()
        self._last_to_close = end - rules.open_for
        self._close_by_cohort = close_by_cohort

    def record(self, pulls: Pulls) -> None:
        self._add(pulls.cell, serve_terms(pulls.time))
        cell, short = _posted(pulls.short, pulls.cell, pulls.short)
        self._add(cell, short_terms(short))
        arriving = _posted(pulls.long, pulls.due, pulls.cell, pulls.short, pulls.long, pulls.delay)
        self._arrivals.push(np.array(arriving))
        if len(pulls.time) and pulls.time[0] <= self._last_to_close:
            self._open.append(pulls)

    def evidence(self, step: int, now: float) -> Evidence:
        """What a policy knows at `step`. The arrays are live views, valid until the next call."""
        self._deliver(self._arrivals.pop(step))
        rules, totals = self._rules, self._totals
        by_cohort = rules.first_open_cohort(now) * rules.cohort_width
        self._close(before=by_cohort if self._close_by_cohort else now - rules.open_for)
        if self._delays is None:
            return Evidence(rules, totals, now)
        if self._timeline.is_due(now, totals.served, rules):
            self._timeline = self._timeline.extended(now, totals.served, totals.served_time).thinned()
        cohorts = self._timeline.extended(now, totals.served, totals.served_time).cohorts()
        return Evidence(rules, totals, now, History(self._delays, *cohorts))

    def _add(self, cell: Ints, terms: Mapping[str, Floats | float]) -> None:
        for name, amount in terms.items():
            np.add.at(self._flat[name], cell, amount)

    def _deliver(self, events: Floats) -> None:
        if not events.size:
            return
        _, cells, short, long, delay = events
        cell = cells.astype(np.intp)
        self._add(cell, long_terms(long))
        paired, short, paired_long = _posted(short, cell, short, long)
        self._add(paired, pair_terms(short, paired_long))
        if self._delays is not None:
            runs, arms = self._totals.pulls.shape
            binned = (cell % runs * arms + cell // runs) * DELAY_BINS + self._rules.delay_edges[:-1].searchsorted(delay)
            weight = delay_weight(long, self._rules)
            for field, amount in zip(self._delays, (weight, long, weight), strict=True):
                np.add.at(field.reshape(-1), binned, amount)

    def _close(self, before: float) -> None:
        closing = []
        while self._open and self._open[0].time[0] < before:
            oldest = self._open.popleft()
            if oldest.time[-1] >= before:
                cut = oldest.time.searchsorted(before)
                self._open.appendleft(Pulls._make(field[cut:] for field in oldest))
                oldest = Pulls._make(field[:cut] for field in oldest)
            closing.append(oldest[:4])
        if closing:
            cell, _, short, long = map(np.concatenate, zip(*closing, strict=True))
            for reward, terms in ((np.zeros(len(cell)), serve_terms), (short, short_terms), (long, long_terms)):
                cells, amounts = _posted(reward, cell, reward)
                self._add(cells, {ON_CLOSE[name]: term for name, term in terms(amounts).items() if name in ON_CLOSE})


def _posted(reward: Floats, *columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """The entries of `columns` at which `reward` is not NaN."""
    posted = (reward == reward).nonzero()[0]
    return columns if len(posted) == len(reward) else tuple(column[posted] for column in columns)
