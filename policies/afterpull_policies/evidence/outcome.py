"""The life of one pull: what a reward, a repeat, a void or a timeout does to it and to the totals.

The totals are the sum of every pull's `contribution`. A change adds the difference that it makes, so the
order of rewards cannot matter and a void takes back exactly what was counted.
"""

import math
from typing import NamedTuple, TypeAlias

from .rules import Rules
from .totals import delay_weight, long_terms, pair_terms, short_terms, upload_terms

MAX_EVENTS = 100

Binned: TypeAlias = tuple[str, int]


class Search(NamedTuple):
    """What an order that was posted by unit is attributed by, so that this can be done again."""

    occurred_ms: int  # since 1970
    slack_ms: int  # how much later it may have been, if its time was in whole seconds
    names_arm: bool
    is_overruled: bool = False  # the order has also been posted to its pull


class Reward(NamedTuple):
    """An amount in the user's units. Both times count from the pull, or from 1970 while it is on none."""

    amount: float
    occurred: float
    posted: float
    event_id: str | None = None
    revision: int = 0
    first_revision: int = 0  # the lowest that has been posted
    search: Search | None = None  # None if it has only been posted to its pull

    @property
    def names_pull(self) -> bool:
        return self.search is None or self.search.is_overruled


class Outcome(NamedTuple):
    """All that has been reported about a pull."""

    short: Reward | None = None
    long: tuple[Reward, ...] = ()
    void: bool = False
    late: bool = False

    @property
    def long_amount(self) -> float:
        return sum(reward.amount for reward in self.long)


class RefusalError(Exception):
    """Feedback that the rules do not allow."""


class ConflictError(RefusalError):
    pass


class ClosedError(RefusalError):
    pass


class TooManyEventsError(RefusalError):
    pass


def with_short(outcome: Outcome, reward: Reward, rules: Rules, closed: bool) -> Outcome:
    """The outcome after a short reward; the very same object if the reward is a repeat."""
    require_shown(outcome)
    if outcome.short:
        _require_same(outcome.short, reward, "short reward")
        return outcome
    _require_in_time(reward, rules, closed)
    return outcome._replace(short=reward)


def with_long(outcome: Outcome, reward: Reward, rules: Rules, closed: bool) -> Outcome:
    """The outcome after a long reward; the very same object if the reward is a repeat."""
    require_shown(outcome)
    for known in outcome.long:
        if known.event_id == reward.event_id:
            return replacing(outcome, known, revised(known, reward))
    return adding(outcome, reward, rules, closed)


def revised(known: Reward, posted: Reward) -> Reward:
    """Two postings of one reward give the amount of the higher revision, and the earlier times."""
    if posted.revision == known.revision:
        _require_same(known, posted, "long reward" if known.event_id is None else "event_id")
    latest = posted if posted.revision > known.revision else known
    return (posted if posted.occurred < known.occurred else known)._replace(
        amount=latest.amount,
        revision=latest.revision,
        posted=min(known.posted, posted.posted),
        first_revision=min(known.first_revision, posted.first_revision),
    )


def adding(outcome: Outcome, reward: Reward, rules: Rules, closed: bool) -> Outcome:
    """With a long reward that it does not have yet."""
    require_shown(outcome)
    if any((known.event_id is None) != (reward.event_id is None) for known in outcome.long):
        raise ConflictError(
            "One pull cannot have long rewards both with and without an event_id. "
            "Send an event_id with all of them, or one reward without."
        )
    _require_in_time(reward, rules, closed)
    if len(outcome.long) >= MAX_EVENTS:
        raise TooManyEventsError(f"A pull takes at most {MAX_EVENTS} event_ids. Add amounts up before posting.")
    # The reward that was refused as late may be this very one, sent again with the time at which it occurred.
    return outcome._replace(long=_in_order(*outcome.long, reward), late=False)


def replacing(outcome: Outcome, known: Reward, reward: Reward | None) -> Outcome:
    """With another in place of one of its long rewards, or with none."""
    if reward == known:
        return outcome
    others = [it for it in outcome.long if it != known]
    return outcome._replace(long=_in_order(*others, reward) if reward else tuple(others))


def voided(outcome: Outcome, closed: bool) -> Outcome:
    if outcome.void:
        return outcome
    if closed:
        raise ClosedError("The pull has closed. Only an admin can void it now, with POST /experiments/{name}/void.")
    return outcome._replace(void=True)


def scaled(outcome: Outcome, rules: Rules) -> tuple[float | None, float | None]:
    """The short and the long reward as they are learned: in [0, 1], or None if not posted."""
    short = outcome.short.amount / rules.short_max if outcome.short else None
    return short, min(outcome.long_amount / rules.long_max, 1.0) if outcome.long else None


def contribution(outcome: Outcome, rules: Rules) -> tuple[dict[str, float], dict[Binned, float]]:
    """What a pull adds to its arm's `Totals` and `Delays`, by field."""
    if outcome.void:
        return {}, {}
    terms = {"pulls": 1.0, "long_late": float(outcome.late)}
    binned: dict[Binned, float] = {}
    short, long = scaled(outcome, rules)
    if short is not None:
        terms |= short_terms(short)
    if long is not None:
        rewards = sorted(outcome.long, key=lambda reward: reward.occurred)
        learned = 0.0
        for reward in rewards:
            before, learned = learned, min(learned + reward.amount / rules.long_max, 1.0)
            key = ("occurred_sum", int(rules.delay_bin(reward.occurred)))
            binned[key] = binned.get(key, 0.0) + learned - before
        first, excess = rewards[0], max(outcome.long_amount / rules.long_max - 1, 0.0)
        binned["occurred_count", int(rules.delay_bin(first.occurred))] = delay_weight(long, rules)
        terms |= long_terms(long) | upload_terms(first.posted - first.occurred, rules)
        terms |= {"long_capped": float(excess > 0), "long_excess": excess}
        if short is not None:
            terms |= pair_terms(short, long)
    return terms, binned


def _in_order(*rewards: Reward) -> tuple[Reward, ...]:
    return tuple(sorted(rewards, key=lambda reward: reward.occurred))


def require_shown(outcome: Outcome) -> None:
    if outcome.void:
        raise ConflictError("The pull was voided, so it takes no rewards. Void only pulls that were never shown.")


def _require_same(known: Reward, reward: Reward, what: str) -> None:
    if not math.isclose(known.amount, reward.amount):
        raise ConflictError(
            f"This {what} was already recorded as {known.amount}, not {reward.amount}, and cannot change. "
            "To correct a long reward, raise its revision. To add several up, give each its own event_id, "
            "or each line of an order its arm."
        )


def _require_in_time(reward: Reward, rules: Rules, closed: bool) -> None:
    if closed:
        raise ClosedError(
            f"The pull closed {rules.open_for:g} seconds after it was made. "
            "Post sooner, or raise the experiment's grace_seconds."
        )
    if reward.occurred > rules.window:
        raise ClosedError(
            f"The reward occurred {reward.occurred:g} seconds after the pull, past window_seconds "
            f"({rules.window:g}). If it occurred earlier and is only posted late, send occurred_at."
        )
