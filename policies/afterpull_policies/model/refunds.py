"""The share of each arm's long rewards that is taken back in the end. A refund is one more late event."""

from typing import NamedTuple

import numpy as np

from ..arrays import ratio, total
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

_LEAST_ARRIVED = 0.05


class Refunds(NamedTuple):
    rates: Rates  # at the ages seen
    tail: Tail

    @classmethod
    def of(cls, evidence: Evidence, design: Design, long: Exposure) -> "Refunds | None":
        """None until there has been a refund: they cannot be foreseen."""
        refunded = Moments.of(evidence, REFUND, silence_is_zero=True).amount
        if not refunded.any():
            return None
        rules, timing, typical = evidence.rules, evidence.table.timing(REFUND), long.moments.typical
        orders = long.amount / typical[..., None]
        if rules.silence_is_zero:
            orders = orders / np.maximum(long.delay.arrived, _LEAST_ARRIVED)
        scale = (refunded > 0) / typical
        by_period = design.by_period(design.cells.of(REFUND).amount) * scale[..., None]
        horizon = max(rules.refundable_for, rules.window * (1 + 1e-9))
        triangle = Triangle.of(evidence, REFUND, timing.delays.amount * scale, by_period, orders, horizon)
        delay = Delay(triangle, Reporting(timing, evidence.now), has_stopped=np.zeros(design.runs, bool))
        by_period = orders * delay.arrived
        exposure = by_period.sum(axis=-1)
        share = np.clip(ratio(refunded / typical, exposure), 0, 1)
        size = (by_period / delay.overdispersion(by_period * share[..., None])).sum(axis=-1)
        error = ratio((by_period * delay.shared_error).sum(axis=(1, 2))[:, None], total(exposure))
        rates = Rates(share, size, np.zeros((*share.shape, 1)), error**2 + delay.shared_variance)
        tail, room = (
            Tail.of(delay, may_be_late=False),
            1 / rates.sample.interval()[0].max(axis=-1, keepdims=True).clip(1e-9),
        )
        return cls(rates, tail._replace(factor=np.minimum(tail.factor, room), most=np.minimum(tail.most, room)))
