"""Checking a posted reward, and giving it its times. Those of a reward that is on no pull count from 1970."""

import math

from afterpull_policies.evidence.outcome import Reward, Search
from afterpull_policies.evidence.signals import LONG

from ..commit.clock import to_ms, to_text
from ..commit.group import Group
from ..experiments.eligibility import require_arm
from ..schema.messages import Long, Short
from ..schema.problems import Problem, invalid_field
from ..store.experiment import Experiment
from ..store.record import Record
from .attribution import TOLERANCE_MS, search_of

_ROUNDING = 1e-9  # as a share of the maximum
_REST_OF_SECOND_MS = 999


def reward_by_pull(group: Group, item: Short | Long, record: Record) -> Reward:
    reward, posted = _reward(group.experiment, item), max(group.now_ms - record.time_ms, 0) / 1000
    occurred = posted if item.occurred_at is None else _delay_ms(to_ms(item.occurred_at), record, group.now_ms) / 1000
    if occurred <= group.experiment.rules.window:
        occurred = min(occurred, posted)
    return reward._replace(occurred=occurred, posted=posted)


def reward_by_unit(group: Group, item: Short | Long) -> Reward:
    experiment, now_ms = group.experiment, group.now_ms
    if experiment.definition.attribution is None:
        raise invalid_field("unit", "this experiment takes rewards by pull_id only. Set its attribution first.")
    reward = _reward(experiment, item)
    if item.arm is not None:
        require_arm(experiment, item.arm, "arm")
    occurred_ms = to_ms(item.occurred_at) if item.occurred_at else now_ms
    if occurred_ms > now_ms + TOLERANCE_MS:
        raise invalid_field(
            "occurred_at", f"it is after now ({to_text(now_ms)}). Check the sender's clock and time zone."
        )
    if item.occurred_at and occurred_ms < now_ms:
        slack_ms = 0 if item.occurred_at.microsecond else _REST_OF_SECOND_MS
    else:  # so it follows all that is on record, even what a worker with a faster clock has put there
        occurred_ms, slack_ms = now_ms, TOLERANCE_MS
    search = Search(occurred_ms, slack_ms, names_arm=item.arm is not None)
    return reward._replace(occurred=occurred_ms / 1000, posted=now_ms / 1000, search=search)


def off_pull(reward: Reward, record: Record) -> Reward:
    occurred_ms = record.time_ms + round(reward.occurred * 1000) if reward.names_pull else search_of(reward).occurred_ms
    return reward._replace(occurred=occurred_ms / 1000, posted=(record.time_ms + round(reward.posted * 1000)) / 1000)


def on_pull(reward: Reward, record: Record) -> Reward:
    occurred, posted = (max(round(it * 1000) - record.time_ms, 0) / 1000 for it in (reward.occurred, reward.posted))
    return reward._replace(occurred=occurred, posted=posted)


def _reward(experiment: Experiment, item: Short | Long) -> Reward:
    """It has no times yet."""
    rules = experiment.rules
    if isinstance(item, Short):
        if item.reward > rules.short_max:
            raise invalid_field(
                "reward",
                f"{item.reward} is above the experiment's short_max ({rules.short_max}). "
                "Scale it down, or use an experiment with a higher short_max.",
            )
        return Reward(item.reward, 0, 0)
    if (signal := rules.numbers.get(item.signal)) is None:
        raise Problem(
            "invalid",
            f"{item.signal!r} is not a signal of {experiment.name!r}, which takes {', '.join(rules.numbers)}. "
            "Check its spelling, or add it to signals with PATCH and send this again.",
            field="kind",
        )
    return Reward(_amount(experiment, signal, item), 0, 0, item.event_id, item.revision, item.revision, signal=signal)


def _amount(experiment: Experiment, signal: int, item: Long) -> float:
    amount, maximum = item.reward, experiment.rules.maxima[signal]
    # What remains of an order is worked out in floats, so a full refund comes to just above or below 0.
    if abs(amount) <= _ROUNDING * maximum and (amount < 0 or item.revision):
        return 0.0
    if amount > maximum and math.isclose(amount, maximum):
        return maximum
    if signal != LONG and not 0 <= amount <= maximum:
        raise invalid_field("reward", f"{amount} is out of range: {item.signal!r} takes 0 to its max, {maximum:g}.")
    if amount < 0:
        raise invalid_field(
            "reward",
            f"{amount} is below 0. For a refund, send what remains of the order, with the same event_id and a higher "
            "revision.",
        )
    if amount > maximum and not experiment.definition.cap_rewards:
        raise invalid_field(
            "reward",
            f"{amount} is above the experiment's long_max ({maximum}). "
            "Scale it down, or use an experiment with cap_rewards or a higher long_max.",
        )
    return amount


def _delay_ms(occurred_ms: int, record: Record, now_ms: int) -> int:
    if not record.time_ms - TOLERANCE_MS <= occurred_ms <= max(now_ms, record.time_ms) + TOLERANCE_MS:
        raise invalid_field(
            "occurred_at",
            f"it must lie between the pull ({to_text(record.time_ms)}) and now "
            f"({to_text(now_ms)}). Check the sender's clock and time zone.",
        )
    return max(occurred_ms - record.time_ms, 0)
