"""A log's rows as a backend would have posted them."""

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.rules import COHORTS_PER_WINDOW, STEP_SCALE_PER_ARM, Rules
from ..evidence.signals import LONG, SHORT
from .environment import Rewards
from .ledger import Batch
from .log import Log


class LogPoster:
    """A ledger's ticks are the log's rows."""

    def __init__(self, log: Log) -> None:
        self._log = log
        # Time is stretched if need be, so that a cohort is a fine part of the window in any unit.
        pace = self._pace = max(1.0, COHORTS_PER_WINDOW / log.window)
        self.rules = Rules(
            log.kappa,
            log.unreported,
            horizon=len(log),
            window=log.window * pace,
            step_scale=STEP_SCALE_PER_ARM * len(log.arm_names),
            signals=tuple(it.terms._replace(since=it.terms.since and it.terms.since * pace) for it in log.signals),
        )

    def time(self, row: int) -> float:
        return float(self._log.time[row] * self._pace)

    def batch(self, rows: Ints, propensities: Floats, offer: Ints) -> Batch:
        log, rules = self._log, self.rules
        time, delays = log.time[rows], {LONG: log.delay} | ({} if log.short_delay is None else {SHORT: log.short_delay})
        delays |= {rules.numbers[it.terms.name]: it.delay for it in log.signals}
        known_at = {
            at: log.time.searchsorted(time[:, None] + it[rows, None], "right") * 1.0 for at, it in delays.items()
        }
        paced, due = {signal: it[rows, None] * self._pace for signal, it in delays.items()}, known_at[LONG]
        signals = {it.terms.name: (it.amount[rows, None], paced[rules.numbers[it.terms.name]]) for it in log.signals}
        long = np.where(due < len(log), log.long[rows, None], np.nan)
        posted = Rewards(log.short[rows, None], long, paced[LONG], paced.get(SHORT), signals=signals).as_posted(rules)
        arms, slot = log.arm[rows, None], log.slots[rows].astype(np.int64)
        return Batch(arms, propensities[:, None], posted, due, 0 * due, time * self._pace, offer, slot, known_at)
