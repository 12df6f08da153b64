"""The share of each arm's long rewards that is taken back in the end. A refund is one more late event."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.signals import REFUND
from .delay import Delay
from .design import Design
from .dispersion import Moments
from .exposure import Exposure
from .regression import Rates
from .reporting import Reporting
from .tail import Tail
from .triangle import Triangle

_LEAST_SHARE = 0.05
_TOLERANCE, _MOST_ITERATIONS = 0.001, 20


class Refunds(NamedTuple):
    rates: Rates  # at the ages seen
    tail: Tail
    in_sums: Floats  # (runs, arms, periods): the share of the orders that the table's long rewards still have
    arrived: Floats  # (runs, arms, periods): the share of the refunds

    @property
    def has_any(self) -> Bools:
        """(runs, 1)"""
        return np.asarray(total(self.rates.mean) > 0)

    @classmethod
    def of(cls, evidence: Evidence, design: Design, long: Exposure) -> "Refunds | None":
        """None until there has been a refund: they cannot be foreseen."""
        refunded = Moments.of(evidence, REFUND, silence_is_zero=True).amount
        if not refunded.any():
            return None
        rules, timing, typical = evidence.rules, evidence.table.timing(REFUND), long.moments.typical
        orders = long.amount / typical[..., None] * (design.cells.period_steps >= 0)  # a history has no refunds
        if rules.silence_is_zero:
            orders = orders / np.maximum(long.delay.arrived, _LEAST_SHARE)
        scale = (refunded > 0) / typical
        by_period = design.by_period(design.cells.of(REFUND).amount) * scale[..., None]
        horizon = max(rules.refundable_for, rules.window * (1 + 1e-9))
        triangle = Triangle.of(evidence, REFUND, timing.delays.amount * scale, by_period, orders, horizon)
        triangle = triangle._replace(since=evidence.table.refunds_since)
        delay = Delay(triangle, Reporting(timing, evidence.now), has_stopped=np.zeros(design.runs, bool))
        unrecorded, share = delay.curve @ triangle.unrecorded().mT, np.zeros_like(refunded)
        for _ in range(_MOST_ITERATIONS):
            in_sums = np.maximum(1 - share[..., None] * unrecorded, _LEAST_SHARE)
            by_period = orders / in_sums * delay.arrived
            exposure, before = by_period.sum(axis=-1), share
            share = np.clip(ratio(refunded / typical, exposure), 0, 1)
            if np.abs(share - before).max() < _TOLERANCE:
                break
            share = (share + before) / 2 if triangle.since else share
        size = (by_period / delay.overdispersion(by_period * share[..., None])).sum(axis=-1)
        error = ratio((by_period * delay.shared_error).sum(axis=(1, 2))[:, None], total(exposure))
        rates = Rates(share, size, np.zeros((*share.shape, 1)), error**2 + delay.shared_variance)
        tail = Tail.of(delay, may_be_late=False)
        room = 1 / rates.sample.interval()[0].max(axis=-1, keepdims=True).clip(1e-9)  # no arm can refund more than all
        tail = tail._replace(factor=np.minimum(tail.factor, room), most=np.minimum(tail.most, room))
        return cls(rates, tail, in_sums, delay.arrived)
