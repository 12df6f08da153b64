"""For how long a pull's record is kept."""

from afterpull_policies.evidence.signals import LONG

from .experiment import Experiment
from .record import Record


def is_retained(experiment: Experiment, record: Record, now_ms: int) -> bool:
    return now_ms - record.time_ms <= experiment.retention_ms or is_refundable(experiment, record, now_ms)


def is_refundable(experiment: Experiment, record: Record, now_ms: int) -> bool:
    outcome, seconds = record.outcome, (now_ms - record.time_ms - experiment.refund_ms) / 1000
    return not outcome.void and any(seconds <= reward.posted for reward in outcome.of(LONG))
