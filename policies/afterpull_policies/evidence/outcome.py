"""The life of one pull: what a reward, a repeat, a void or a timeout does to it."""

import math
from typing import NamedTuple

from .rules import Rules
from .signals import LONG

MAX_EVENTS = 100  # of each signal


class Search(NamedTuple):
    """What an order that was posted by unit is attributed by, so that this can be done again."""

    occurred_ms: int  # since 1970
    slack_ms: int  # how much later it may have been, if its time was in whole seconds
    names_arm: bool
    is_overruled: bool = False  # the order has also been posted to its pull


class Refund(NamedTuple):
    """What is kept of a reward's other revisions."""

    first_amount: float  # of the lowest
    after: float  # from when the reward was first posted until the highest was


class Reward(NamedTuple):
    """An amount in the user's units. Both times count from the pull, or from 1970 while it is on none."""

    amount: float
    occurred: float
    posted: float
    event_id: str | None = None
    revision: int = 0
    first_revision: int = 0  # the lowest that has been posted
    search: Search | None = None  # None if it has only been posted to its pull
    refund: Refund | None = None
    signal: int = LONG  # unless it is an outcome's `short`

    @property
    def identity(self) -> tuple[int, str | None]:
        return self.signal, self.event_id

    @property
    def names_pull(self) -> bool:
        return self.search is None or self.search.is_overruled

    @property
    def first_amount(self) -> float:
        return self.refund.first_amount if self.refund else self.amount

    @property
    def revised(self) -> float:
        """When its highest revision was posted."""
        return self.posted + (self.refund.after if self.refund else 0)


class Outcome(NamedTuple):
    """All that has been reported about a pull."""

    short: Reward | None = None
    rewards: tuple[Reward, ...] = ()  # the long ones and those of further signals, by signal and then by time
    void: bool = False
    late: bool = False

    def of(self, signal: int) -> list[Reward]:
        return [reward for reward in self.rewards if reward.signal == signal]

    def amount(self, signal: int) -> float:
        return sum(reward.amount for reward in self.of(signal))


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


def with_reward(outcome: Outcome, reward: Reward, rules: Rules, closed: bool) -> Outcome:
    """The same for a long reward, or one of a further signal."""
    require_shown(outcome)
    for known in outcome.of(reward.signal):
        if known.event_id == reward.event_id:
            return replacing(outcome, known, revised(known, reward))
    return adding(outcome, reward, rules, closed)


def revised(known: Reward, posted: Reward) -> Reward:
    """Two postings of one reward give the amount of the higher revision, and the earlier times."""
    if posted.revision == known.revision:
        _require_same(known, posted, "reward" if known.event_id is None else "event_id")
    latest = max(known, posted, key=lambda it: (it.revision, -it.revised))
    first, first_posted = min(known, posted, key=lambda it: it.first_revision), min(known.posted, posted.posted)
    refund = Refund(first.first_amount, round(latest.revised - first_posted, 3))
    return (posted if posted.occurred < known.occurred else known)._replace(
        amount=latest.amount,
        revision=latest.revision,
        posted=first_posted,
        first_revision=first.first_revision,
        refund=None if refund.first_amount == latest.amount else refund,
    )


def adding(outcome: Outcome, reward: Reward, rules: Rules, closed: bool) -> Outcome:
    """With a reward that it does not have yet."""
    require_shown(outcome)
    alike = outcome.of(reward.signal)
    if any((known.event_id is None) != (reward.event_id is None) for known in alike):
        raise ConflictError(
            f"One pull cannot have {rules.names[reward.signal]} rewards both with and without an event_id. "
            "Send an event_id with all of them, or one reward without."
        )
    _require_in_time(reward, rules, closed)
    if len(alike) >= MAX_EVENTS:
        raise TooManyEventsError(f"A pull takes at most {MAX_EVENTS} event_ids. Add amounts up before posting.")
    # The reward that was refused as late may be this very one, sent again with the time at which it occurred.
    return outcome._replace(rewards=_in_order(*outcome.rewards, reward), late=outcome.late and reward.signal != LONG)


def replacing(outcome: Outcome, known: Reward, reward: Reward | None) -> Outcome:
    """With another in place of one of its `rewards`, or with none."""
    if reward == known:
        return outcome
    others = [it for it in outcome.rewards if it != known]
    return outcome._replace(rewards=_in_order(*others, reward) if reward else tuple(others))


def voided(outcome: Outcome, closed: bool) -> Outcome:
    if outcome.void:
        return outcome
    if closed:
        raise ClosedError("The pull has closed. Only an admin can void it now, with POST /experiments/{name}/void.")
    return outcome._replace(void=True)


def _in_order(*rewards: Reward) -> tuple[Reward, ...]:
    return tuple(sorted(rewards, key=lambda reward: (reward.signal, reward.occurred)))


def require_shown(outcome: Outcome) -> None:
    if outcome.void:
        raise ConflictError("The pull was voided, so it takes no rewards. Void only pulls that were never shown.")


def _require_same(known: Reward, reward: Reward, what: str) -> None:
    if not math.isclose(known.amount, reward.amount):
        raise ConflictError(
            f"This {what} was already recorded as {known.amount}, not {reward.amount}, and cannot change. "
            "To correct any but a short reward, raise its revision. To add several up, give each its own event_id, "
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
