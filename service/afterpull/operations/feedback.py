"""Applying feedback to a pull's record, by the rules in `afterpull_policies.evidence.outcome`."""

from afterpull_policies.evidence.outcome import (
    ClosedError,
    ConflictError,
    Outcome,
    RefusalError,
    Reward,
    voided,
    with_long,
    with_short,
)

from ..engine.clock import to_ms, to_text
from ..schema import limits
from ..schema.messages import Feedback, Long, Receipt, Short, Void
from ..schema.problems import Problem, invalid_field, unknown_pull
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.record import Record
from .group import Group

_REFUSALS = {ConflictError: "conflict", ClosedError: "closed"}


def apply_feedback(group: Group, address: Address, item: Feedback) -> Receipt | Problem:
    """The pull's record must have been loaded."""
    try:
        return _apply(group, address, item)
    except Problem as problem:
        return problem


def _apply(group: Group, address: Address, item: Feedback) -> Receipt | Problem:
    if (record := group.record_at(address)) is None:
        if group.draft[address.cell]:
            group.require_sure_time()
        return unknown_pull()
    answer: Receipt | Problem
    try:
        outcome = _outcome(group, record, item)
    except RefusalError as refusal:
        if isinstance(refusal, ClosedError):
            group.require_sure_time()
        answer = Problem(_REFUSALS.get(type(refusal), "invalid"), str(refusal))
        if not (isinstance(refusal, ClosedError) and isinstance(item, Long)) or record.outcome.late:
            return answer
        outcome = record.outcome._replace(late=True)
    else:
        answer = {"status": "duplicate" if outcome is record.outcome else "recorded"}
        if isinstance(item, Long) and outcome.long_amount > group.experiment.rules.long_max:
            answer["capped"] = True
    if outcome is not record.outcome:
        group.rewrite(address, record, record._replace(outcome=outcome))
    return answer


def _outcome(group: Group, record: Record, item: Feedback) -> Outcome:
    rules, closed = group.experiment.rules, group.is_closed(record)
    if isinstance(item, Void):
        return voided(record.outcome, closed)
    require_in_range(group.experiment, item)
    posted = max(group.now_ms - record.time_ms, 0) / 1000
    occurred = posted if item.occurred_at is None else _delay_ms(to_ms(item.occurred_at), record, group.now_ms) / 1000
    if occurred <= rules.window:
        occurred = min(occurred, posted)
    if isinstance(item, Short):
        return with_short(record.outcome, Reward(item.reward, occurred, posted), rules, closed)
    return with_long(record.outcome, Reward(item.reward, occurred, posted, item.event_id, item.revision), rules, closed)


def require_in_range(experiment: Experiment, item: Short | Long) -> None:
    rules = experiment.rules
    if isinstance(item, Short) and item.reward > rules.short_max:
        raise invalid_field(
            "reward",
            f"{item.reward} is above the experiment's short_max ({rules.short_max}). "
            "Scale it down, or use an experiment with a higher short_max.",
        )
    if isinstance(item, Long) and item.reward > rules.long_max and not experiment.definition.cap_rewards:
        raise invalid_field(
            "reward",
            f"{item.reward} is above the experiment's long_max ({rules.long_max}). "
            "Scale it down, or use an experiment with cap_rewards or a higher long_max.",
        )


def _delay_ms(occurred_ms: int, record: Record, now_ms: int) -> int:
    tolerance = limits.CLOCK_TOLERANCE_SECONDS * 1000
    if not record.time_ms - tolerance <= occurred_ms <= max(now_ms, record.time_ms) + tolerance:
        raise invalid_field(
            "occurred_at",
            f"it must lie between the pull ({to_text(record.time_ms)}) and now "
            f"({to_text(now_ms)}). Check the sender's clock and time zone.",
        )
    return max(occurred_ms - record.time_ms, 0)
