"""What a policy would have earned, from a log's rewards and importance weights.

Self-normalised IPS is from Swaminathan and Joachims (NeurIPS 2015); the doubly robust estimate, from Dudík,
Langford and Li (ICML 2011). Its model of the reward is each arm's mean, times each slot's factor.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, ratio
from ..model.sample import Z95, Sample
from .estimators import Estimate
from .log import Log

_NO_DATA = 1e-9


class Support(NamedTuple):
    """How well the log covers a policy's choices."""

    effective_rows: float  # Kish's effective sample size
    mean_weight: float  # 1, unless the log never tried what the policy wants, or too seldom


class Evaluator:
    """An unknown reward is taken to be like the known ones of its arm, which are weighted up to stand in."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._floor, self._ceiling = (
            sum(min(it, 0) for it, _ in log.weighed),
            1 + sum(max(it, 0) for it, _ in log.weighed),
        )
        self._rows = np.bincount(log.arm, minlength=len(log.arm_names))
        self._model, self._residual, self._stands_for = self._fit(log.long)
        for weight, amount in log.weighed:
            model, residual, _ = self._fit(amount)
            self._model += weight * model
            self._residual += weight * residual
        self._expected = self._model[log.slots, log.arm]
        squares = self._by_arm(self._residual**2)
        self._variance: Floats = (squares + squares.sum() / len(log)) / (self._rows + 1)
        if np.ptp(self.rewards) < _NO_DATA:  # rewards that never vary are no proof that they cannot
            self._variance += 1 / len(log)

    @property
    def rewards(self) -> Floats:
        """What each row earned."""
        return np.asarray(self._expected + self._residual)

    def self_normalised(self, weights: Floats, rows: Ints | slice = slice(None)) -> Estimate:
        arm = self._log.arm[rows]
        rewards, weight = self._expected[rows] + self._residual[rows], max(float(weights.sum()), _NO_DATA)
        value = float(weights @ rewards) / weight
        squared = weights**2
        spread = max(squared @ (rewards - value) ** 2, squared @ self._variance[arm])
        return self._estimate(value, float(spread) / weight**2, weight**2 / max(float(squared.sum()), _NO_DATA))

    def doubly_robust(self, weights: Floats, intended: Floats, ends: Ints) -> list[Estimate]:
        """The value over the rows before each end. `intended` (ends, slots, arms) sums the policy's probabilities."""

        def running(values: Floats) -> Floats:
            return np.add.reduceat(values, np.r_[0, ends[:-1]]).cumsum()

        weight, corrections = np.maximum(running(weights), _NO_DATA), weights * self._residual
        values = np.tensordot(intended, self._model).cumsum() / ends + running(corrections) / weight
        # The rows that weigh most may all have had no reward by chance, so their arm's variance is a floor.
        spread = np.maximum(running(corrections**2), running(weights**2 * self._variance[self._log.arm]))
        sizes = ratio(weight**2, np.maximum(running(weights**2), _NO_DATA))
        points = zip(values.tolist(), (spread / weight**2).tolist(), sizes.tolist(), strict=True)
        return [self._estimate(*point) for point in points]

    def logged_curve(self, ends: Ints) -> Floats:
        """The log's own mean reward over the rows before each end."""
        return np.asarray(np.add.reduceat(self.rewards, np.r_[0, ends[:-1]]).cumsum() / ends)

    def gain(self, value: float, weights: Floats, ends: Ints) -> Estimate:
        """A policy's `value` less the log's. Both rest on the same rows, so luck cancels where their choices agree."""
        log = self._log
        excess = weights * len(log) / max(float(weights.sum()), _NO_DATA) - 1
        of_rewards = max(float(((excess * self._residual) ** 2).sum()), float(excess**2 @ self._variance[log.arm]))
        # Which arms the log happened to draw is luck too: their spread within each slot of each stretch of rows.
        alike = np.arange(len(ends)).repeat(np.diff(ends, prepend=0)) * log.slot_count + log.slots
        usual = ratio(np.bincount(alike, self._expected).astype(float), np.bincount(alike).astype(float))
        reach = Z95 * (of_rewards + float(((self._expected - usual[alike]) ** 2).sum())) ** 0.5 / len(log)
        logged = float(self.logged_curve(ends)[-1])
        lower, upper = max(value - reach, self._floor), min(value + reach, self._ceiling)
        return Estimate(value - logged, (lower - logged, upper - logged))

    def support(self, weights: Floats, rows: Ints | slice = slice(None)) -> Support:
        known = weights * self._stands_for[rows]
        weight = float(known.sum())
        return Support(weight**2 / max(float(known @ known), _NO_DATA), weight / len(self._log))

    def on_some_rows(self, weights: Floats, unsupported: Floats, end: int) -> tuple[Estimate, Estimate]:
        """The value over the rows before `end`, and the gain. `weights` are NaN on the rows that cannot be scored.

        The scored rows tell how far the policy differs from the log, and all rows tell what the log earns. Each row's
        `unsupported` is the policy's probability of the arms that the log could not have shown. Those, and as much as
        the weights lack, may earn anything from nothing to twice what the log does.
        """
        residual, is_scored = self._residual[:end], ~np.isnan(weights[:end])
        logged, scored = float(self._expected[:end].mean() + residual.mean()), max(int(is_scored.sum()), 1)
        excess, residual = np.nan_to_num(weights[:end] - 1) / scored, residual - residual.mean()
        unknown = max(float(unsupported[:end].sum()) / scored, -float(excess.sum()), float(not is_scored.any()))
        gain, size = float(excess @ residual), max(abs(logged), float(np.abs(self._expected[:end]).mean()))
        # A policy that earns more has more variance, which its few rows may not have shown yet.
        variance = self._variance[self._log.arm[:end]] * max(1 + gain / max(size, _NO_DATA), 1)

        def around(middle: float, by_row: Floats) -> Estimate:
            spread = max(float(by_row**2 @ residual**2), float(by_row**2 @ variance))
            value, (lower, upper) = self._estimate(logged + gain, spread, end)
            ends = max(lower - unknown * size, self._floor), min(upper + unknown * size, self._ceiling)
            return Estimate(value - middle, (ends[0] - middle, ends[1] - middle))

        return around(0, excess + 1 / end), around(logged, excess)

    def _estimate(self, value: float, variance: float, size: float) -> Estimate:
        """Wilson's interval for the coin flips that have this variance, which holds at rare rewards too."""
        floor, span = self._floor, self._ceiling - self._floor
        share = min(max((value - floor) / span, 0.0), 1.0)
        if variance > 1e-20 and 0 < share < 1 and size >= 1:
            size = share * (1 - share) * span**2 / variance
        lower, upper = Sample(np.array(share), np.array(size)).interval()
        return Estimate(floor + share * span, (floor + float(lower) * span, floor + float(upper) * span))

    def _fit(self, rewards: Floats) -> tuple[Floats, Floats, Floats]:
        arm, known = self._log.arm, ~np.isnan(rewards)
        filled = np.where(known, rewards, 0.0)
        counts, sums = self._by_arm(known), self._by_arm(filled)
        means = np.where(counts > 0, ratio(sums, counts), sums.sum() / max(counts.sum(), 1))
        stands_for = known * (self._rows / np.maximum(counts, 1))[arm]
        slot, expected = self._log.slots, known * means[arm]
        by_slot = (np.bincount(slot, filled) + _NO_DATA) / (np.bincount(slot, expected) + _NO_DATA)
        return np.outer(by_slot, means), stands_for * (filled - by_slot[slot] * means[arm]), stands_for

    def _by_arm(self, values: np.ndarray) -> Floats:
        return np.bincount(self._log.arm, values, len(self._rows)).astype(float)
