"""The offline counterpart of the store: it keeps the evidence, and holds rewards back until they are due."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.entries import ALL_ARMS, Events, Pulls
from ..evidence.evidence import Evidence
from ..evidence.paths import NO_PATH, path_of
from ..evidence.rules import Rules
from ..evidence.signals import LONG, REFUND, SHORT, pulls_of
from ..evidence.table import Table
from ..evidence.totals import ON_CLOSE, SERVE_TERMS, Totals, long_terms, pair_terms, short_terms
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
    known_at: Mapping[int, Floats] = {}  # as `due`, for other signals, where ticks are not the unit of time

    @classmethod
    def in_one_column(cls, posted: Rewards, due: Floats, lag: Floats, time: Floats, slot: Ints) -> "Batch":
        """As a catalogue's pulls are kept."""
        column = np.zeros((len(time), 1), np.int64)
        return cls(column, column + 1.0, posted, due, lag, time, np.full(len(time), ALL_ARMS), slot)

    def signals(self, rules: Rules) -> dict[int, "Postings"]:
        posted, at_once = self.posted, np.zeros_like(self.due)

        def after(signal: int, amount: Floats, delay: Floats | None) -> Postings:
            if delay is None:
                return Postings(amount, at_once, at_once)
            return Postings(amount, self.known_at.get(signal, self.time[:, None] + delay + 1), delay)

        found = {
            SHORT: after(SHORT, posted.short, posted.short_delay),
            LONG: Postings(posted.long, self.due, posted.delay),
        }
        if (later := posted.refund_delay) is not None:
            refunded = np.where(later < np.inf, posted.long, np.nan)
            found[REFUND] = Postings(refunded, self.due + later, posted.delay + self.lag + later)
        return found | {rules.numbers[name]: after(rules.numbers[name], *it) for name, it in posted.signals.items()}


class Postings(NamedTuple):
    """One signal's, on some pulls."""

    amount: Floats  # NaN if it is never posted
    due: Floats  # the first tick that knows it
    delay: Floats


class _Arrival(NamedTuple):
    """Events that are on their way: the rows of a calendar. Only the first five are always kept."""

    due: Floats
    cell: Floats  # arm · runs + run
    amount: Floats
    other: Floats  # the pull's other reward, if that is known first
    time: Floats
    delay: Floats
    lag: Floats
    weight: Floats
    step: Floats
    offer: Floats
    slot: Floats
    path: Floats | None = None


class _Open(NamedTuple):
    """Pulls that have yet to close, as flat arrays."""

    cell: Ints
    time: Floats
    short: Floats
    long: Floats
    refund_due: Floats


_ROWS_FOR_TOTALS = 5


class Ledger:
    """Gives the evidence that the service would have, had it been sent the same pulls and rewards."""

    def __init__(
        self, rules: Rules, runs: int, arms: int, *, end: float, table: bool, close_by_cohort: bool = True
    ) -> None:
        self._rules = rules
        self._runs = runs
        self._totals = Totals.zeros(runs, arms)
        self._flat = {name: field.T.reshape(-1) for name, field in self._totals._asdict().items()}
        self._table = Table.empty(runs, arms) if table else None
        self._calendars: dict[int, Calendar] = {}
        self._open: deque[_Open] = deque()
        self._served = 0
        self._closed_before = -np.inf
        self._last_to_close = end - rules.open_for
        self._close_by_cohort = close_by_cohort

    def record(self, batch: Batch) -> Ints:
        """Returns each pull's step. Pulls of one instant share theirs."""
        runs, step = self._runs, self._rules.step(self._served + batch.time.searchsorted(batch.time))
        cell, time = (batch.arms * runs + np.arange(runs)).ravel(), batch.time.repeat(runs)
        self._add(cell, SERVE_TERMS)
        if self._table:
            keys = batch.time[:, None], step[:, None], batch.offer[:, None], batch.slot[:, None]
            pulls = Pulls(*keys, batch.arms, np.arange(runs), 1 / batch.propensities)
            self._table.add_pulls(pulls, self._rules)
            for signal, terms in self._rules.further.items():
                if terms.since is not None:
                    count = (pulls.time >= terms.since) * np.ones(runs)
                    self._table.add_pulls(pulls, self._rules, count, pulls_of(signal))
        signals = {signal: Postings(*map(np.ravel, it)) for signal, it in batch.signals(self._rules).items()}
        for signal, (amount, due, delay) in signals.items():
            posted, (other, other_due, _) = _posted(amount), signals[LONG if signal == SHORT else SHORT]
            is_first = other_due[posted] < due[posted] if signal == SHORT else other_due[posted] <= due[posted]
            rows = [due[posted], cell[posted], amount[posted], np.where(is_first, other[posted], np.nan), time[posted]]
            if self._table:
                rows += [
                    delay[posted],
                    batch.lag.ravel()[posted] * (signal == LONG),
                    1 / batch.propensities.ravel()[posted],
                ]
                rows += [it[posted // runs] for it in (step, batch.offer, batch.slot)]
                rows += [_paths(signals, signal, posted, self._rules)] if self._rules.further else []
            if signal == SHORT and batch.posted.short_delay is None:
                self._deliver(signal, rows)
            else:
                self._calendar(signal, len(rows)).push(np.array(rows))
        self._served += len(batch.time)
        if len(time) and time[0] <= self._last_to_close:
            refund_due = signals[REFUND].due if REFUND in signals else np.broadcast_to(np.inf, time.shape)
            self._open.append(_Open(cell, time, signals[SHORT].amount, signals[LONG].amount, refund_due))
        return step

    def evidence(self, tick: int, now: float) -> Evidence:
        """What a policy knows at `tick`. The arrays are live views, valid until the next call."""
        rules = self._rules
        if self._table:
            self._table.merge(now, rules)
        for signal, calendar in self._calendars.items():
            self._deliver(signal, list(calendar.pop(tick)))
        by_cohort = rules.first_open_cohort(now) * rules.cohort_width
        self._close(tick, before=by_cohort if self._close_by_cohort else now - rules.open_for)
        return Evidence(rules, self._totals, now, self._table)

    def _calendar(self, signal: int, rows: int) -> Calendar:
        if signal not in self._calendars:
            self._calendars[signal] = Calendar(rows)
        return self._calendars[signal]

    def _add(self, cell: Ints, terms: Mapping[str, Floats | float]) -> None:
        for name, amount in terms.items():
            np.add.at(self._flat[name], cell, amount)

    def _deliver(self, signal: int, rows: list[Any]) -> None:
        _, cells, amount, other, time = rows[:_ROWS_FOR_TOTALS]
        if not len(cells):
            return
        cell, paired = cells.astype(np.intp), _posted(other)
        if signal == REFUND:
            self._add(cell, {name: long_terms(0.0)[name] - it for name, it in long_terms(amount).items()})
            self._add(cell[paired], {"pair_long": -amount[paired]})
            self._add(cell, {"closed_long_sum": -amount * (time < self._closed_before)})
        elif signal in self._rules.further:
            self._add(cell, {"further_count": 1.0})
        else:
            short, long = (amount, other) if signal == SHORT else (other, amount)
            self._add(cell, short_terms(amount) if signal == SHORT else long_terms(amount))
            self._add(cell[paired], pair_terms(short[paired], long[paired]))
        if self._table:
            arrived, (arm, run) = _Arrival(*rows), divmod(cell, self._runs)
            step, offer, slot = (it.astype(np.int64, copy=False) for it in (arrived.step, arrived.offer, arrived.slot))
            path = None if arrived.path is None else arrived.path.astype(np.int64)
            events = Events(np.ones(len(cell)), amount, amount**2, arrived.delay, arrived.lag, path)
            self._table.add_events(
                signal, Pulls(time, step, offer, slot, arm, run, arrived.weight), events, self._rules
            )

    def _close(self, tick: int, before: float) -> None:
        closing, self._closed_before = [], before
        while self._open and self._open[0].time[0] < before:
            oldest = self._open.popleft()
            if oldest.time[-1] >= before:
                cut = oldest.time.searchsorted(before)
                self._open.appendleft(_Open._make(field[cut:] for field in oldest))
                oldest = _Open._make(field[:cut] for field in oldest)
            closing.append(oldest)
        if closing:
            cell, _, short, long, refund_due = map(np.concatenate, zip(*closing, strict=True))
            self._add_closed(cell, SERVE_TERMS)
            for reward, terms in ((short, short_terms), (long * (refund_due > tick), long_terms)):
                posted = _posted(reward)
                self._add_closed(cell[posted], terms(reward[posted]))

    def _add_closed(self, cell: Ints, terms: Mapping[str, Any]) -> None:
        self._add(cell, {ON_CLOSE[name]: term for name, term in terms.items() if name in ON_CLOSE})


def _paths(signals: Mapping[int, Postings], signal: int, pulls: Ints, rules: Rules) -> Ints:
    own = signals[signal]
    earlier = sum(
        ((it.amount[pulls] > 0) & (it.delay[pulls] <= own.delay[pulls])) << np.int64(other)
        for other, it in signals.items()
        if other not in (signal, REFUND)
    )
    return np.where((own.amount[pulls] > 0) & (signal != REFUND), earlier | path_of((), len(rules.further)), NO_PATH)


def _posted(reward: Floats) -> Ints:
    """Where the reward is not NaN."""
    return np.flatnonzero(reward == reward)
