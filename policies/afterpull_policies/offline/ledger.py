"""The offline counterpart of the store: it keeps the evidence, and holds rewards back until they are due."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.evidence import Evidence
from ..evidence.periods import Blocks, Periods, pull_terms, reward_terms
from ..evidence.rules import DELAY_BINS, Rules
from ..evidence.totals import (
    ON_CLOSE,
    SERVE_TERMS,
    Delays,
    Totals,
    delay_weight,
    long_terms,
    pair_terms,
    short_terms,
    upload_terms,
)
from .calendar import Calendar
from .environment import Rewards


class Batch(NamedTuple):
    """Some pulls in order of time. The first five have a row per pull and a column per run; the rest, only rows."""

    arms: Ints
    propensities: Floats
    posted: Rewards  # a reward that is never posted is NaN
    due: Floats  # the first tick that knows the long reward
    lag: Floats  # from when it occurs to when it is posted
    time: Floats
    offer: Ints
    slot: Ints


class _Arrival(NamedTuple):
    """Long rewards that are on their way: the rows of the calendar's events. Only the first five are always kept."""

    due: Floats
    cell: Floats
    short: Floats
    long: Floats
    delay: Floats
    lag: Floats
    weight: Floats
    time: Floats
    step: Floats
    offer: Floats
    slot: Floats


class _Open(NamedTuple):
    """Pulls that have yet to close, as flat arrays."""

    cell: Ints  # arm · runs + run
    time: Floats
    short: Floats
    long: Floats


_ROWS_FOR_TOTALS = 5


class Ledger:
    """Gives the evidence that the service would have, had it been sent the same pulls and rewards."""

    def __init__(
        self, rules: Rules, runs: int, arms: int, *, end: float, periods: bool, close_by_cohort: bool = True
    ) -> None:
        self._rules = rules
        self._runs, self._arms = runs, arms
        self._totals = Totals.zeros(runs, arms)
        self._flat = {name: field.T.reshape(-1) for name, field in self._totals._asdict().items()}
        self._delays = Delays.zeros(runs, arms) if periods else None
        self._periods = Periods.empty(runs, arms) if periods else None
        self._arrivals = Calendar(rows=len(_Arrival._fields) if periods else _ROWS_FOR_TOTALS)
        self._open: deque[_Open] = deque()
        self._served = 0
        self._last_to_close = end - rules.open_for
        self._close_by_cohort = close_by_cohort

    def record(self, batch: Batch) -> Ints:
        """Returns each pull's step. Pulls of one instant share theirs."""
        runs, step = self._runs, self._rules.step(self._served + batch.time.searchsorted(batch.time))
        cell = (batch.arms * runs + np.arange(runs)).ravel()
        short, long, delay = (part.ravel() for part in batch.posted)
        time = batch.time.repeat(runs)
        self._add(cell, SERVE_TERMS)
        clicked, arriving = _posted(short), _posted(long)
        self._add(cell[clicked], short_terms(short[clicked]))
        rows = [row[arriving] for row in (batch.due.ravel(), cell, short, long, delay)]
        if (periods := self._periods) is not None:
            weight = 1 / batch.propensities.ravel()
            blocks = Blocks.of(self._rules, step, batch.time, batch.offer, batch.slot)
            block = periods.locate(blocks, batch.time).repeat(runs)
            periods.add(block, cell, pull_terms(time, weight))
            periods.add(block[clicked], cell[clicked], reward_terms("short", short[clicked], weight[clicked]))
            np.maximum.at(periods.arrivals.short, cell[clicked] % runs, time[clicked])
            rows += [batch.lag.ravel()[arriving], weight[arriving]]
            rows += [row[arriving // runs] for row in (batch.time, step, batch.offer, batch.slot)]
        self._arrivals.push(np.array(rows))
        self._served += len(batch.time)
        if len(time) and time[0] <= self._last_to_close:
            self._open.append(_Open(cell, time, short, long))
        return step

    def evidence(self, tick: int, now: float) -> Evidence:
        """What a policy knows at `tick`. The arrays are live views, valid until the next call."""
        rules = self._rules
        if self._periods is not None:
            self._periods.merge(rules.cohort(now))
        self._deliver(self._arrivals.pop(tick))
        by_cohort = rules.first_open_cohort(now) * rules.cohort_width
        self._close(before=by_cohort if self._close_by_cohort else now - rules.open_for)
        return Evidence(rules, self._totals, now, self._delays, self._periods)

    def _add(self, cell: Ints, terms: Mapping[str, Floats | float]) -> None:
        for name, amount in terms.items():
            np.add.at(self._flat[name], cell, amount)

    def _deliver(self, events: Floats) -> None:
        if not events.size:
            return
        _, cells, short, long, _ = events[:_ROWS_FOR_TOTALS]
        cell, paired = cells.astype(np.intp), _posted(short)
        self._add(cell, long_terms(long))
        self._add(cell[paired], pair_terms(short[paired], long[paired]))
        if self._delays is not None and self._periods is not None:
            self._deliver_over_time(_Arrival(*events), cell, self._delays, self._periods)

    def _deliver_over_time(self, arrived: _Arrival, cell: Ints, delays: Delays, periods: Periods) -> None:
        rules, (arm, run) = self._rules, divmod(cell, self._runs)
        binned = (run * self._arms + arm) * DELAY_BINS + rules.delay_bin(arrived.delay)
        np.add.at(delays.occurred_count.reshape(-1), binned, delay_weight(arrived.long, rules))
        np.add.at(delays.occurred_sum.reshape(-1), binned, arrived.long)
        self._add(cell, upload_terms(arrived.lag, rules))

        step, offer, slot = (row.astype(np.int64) for row in (arrived.step, arrived.offer, arrived.slot))
        block = periods.locate(Blocks.of(rules, step, arrived.time, offer, slot), arrived.time)
        periods.add(block, cell, reward_terms("long", arrived.long, arrived.weight))
        periods.note_long(run, arrived.time + arrived.delay, arrived.lag, rules)

    def _close(self, before: float) -> None:
        closing = []
        while self._open and self._open[0].time[0] < before:
            oldest = self._open.popleft()
            if oldest.time[-1] >= before:
                cut = oldest.time.searchsorted(before)
                self._open.appendleft(_Open._make(field[cut:] for field in oldest))
                oldest = _Open._make(field[:cut] for field in oldest)
            closing.append(oldest)
        if closing:
            cell, _, short, long = map(np.concatenate, zip(*closing, strict=True))
            self._add_closed(cell, SERVE_TERMS)
            for reward, terms in ((short, short_terms), (long, long_terms)):
                posted = _posted(reward)
                self._add_closed(cell[posted], terms(reward[posted]))

    def _add_closed(self, cell: Ints, terms: Mapping[str, Any]) -> None:
        self._add(cell, {ON_CLOSE[name]: term for name, term in terms.items() if name in ON_CLOSE})


def _posted(reward: Floats) -> Ints:
    """Where the reward is not NaN."""
    return np.flatnonzero(reward == reward)
