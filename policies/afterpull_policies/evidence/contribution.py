"""What one pull adds to the evidence.

Every sum is the sum of what each pull adds to it. A change adds the difference that it makes, so the order of rewards
cannot matter and a void takes back exactly what was counted.

`defined` is how many further signals the experiment had when the pull was made. Later ones do not count on it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from .outcome import Outcome, Reward
from .paths import NO_PATH, path_of
from .rules import Rules
from .signals import FURTHER, LONG, PULL, REFUND, SHORT, VOID, excess_of, pulls_of
from .totals import SIGNAL_COUNTS, long_terms, pair_terms, short_terms


class Event(NamedTuple):
    """One row of `entries.Events`, with its kind."""

    kind: int
    pulls: float = 1.0
    amount: float = 0.0
    square: float = 0.0
    delay: float = 0.0
    lag: float = 0.0
    path: int = NO_PATH


THE_PULL = Event(PULL)


def scaled(outcome: Outcome, rules: Rules, defined: int = len(FURTHER)) -> dict[int, float]:
    """Each signal that has been posted, as it is learned: in [0, 1]."""
    posted = _posted(outcome, defined)
    return {it: min(sum(reward.amount for reward in posted[it]) / rules.maxima[it], 1.0) for it in posted}


def totals_of(outcome: Outcome, rules: Rules) -> dict[str, float]:
    """What a pull adds to its arm's `Totals` and `SIGNAL_COUNTS`, by field."""
    if outcome.void:
        return {}
    terms, amounts = {"pulls": 1.0, "long_late": float(outcome.late)}, scaled(outcome, rules)
    short, long = amounts.pop(SHORT, None), amounts.pop(LONG, None)
    if short is not None:
        terms |= short_terms(short)
    if long is not None:
        excess = max(outcome.amount(LONG) / rules.long_max - 1, 0.0)
        terms |= long_terms(long) | {"long_capped": float(excess > 0), "long_excess": excess}
        if short is not None:
            terms |= pair_terms(short, long)
    return terms | {"further_count": len(amounts)} | {SIGNAL_COUNTS[signal]: 1.0 for signal in amounts}


def pull_events(rules: Rules, defined: int) -> list[Event]:
    """What a new pull adds to the `Table`."""
    added = (signal for signal in FURTHER[:defined] if rules.further[signal].since is not None)
    return [THE_PULL, *(Event(pulls_of(signal)) for signal in added)] if defined else [THE_PULL]


def events_of(outcome: Outcome, rules: Rules, defined: int) -> list[Event]:
    """All that a pull adds to the `Table`."""
    if outcome.void:
        return [Event(VOID, amount=1, square=1)]
    events, posted = pull_events(rules, defined), _posted(outcome, defined)
    firsts = {it: hits[0] for it in posted if (hits := [reward.occurred for reward in posted[it] if reward.amount])}
    for signal, rewards in posted.items():
        earlier = (other for other, time in firsts.items() if other != signal and time <= firsts.get(signal, 0))
        events += _of_signal(signal, rewards, rules.maxima[signal], path_of(earlier, defined))
    return events


def _posted(outcome: Outcome, defined: int) -> dict[int, list[Reward]]:
    posted = {SHORT: [outcome.short]} if outcome.short else {}
    for reward in outcome.rewards:
        if reward.signal < FURTHER.start + defined:
            posted.setdefault(reward.signal, []).append(reward)
    return posted


def _of_signal(signal: int, rewards: list[Reward], maximum: float, path: int) -> Iterator[Event]:
    """A lower revision of a long reward is a refund, which is an event of its own. Any other is a correction."""
    gross, net = 0.0, sum(reward.amount for reward in rewards) / maximum
    for position, reward in enumerate(rewards):
        amount = max(reward.first_amount, reward.amount) if signal == LONG else reward.amount
        before, gross = gross, min(gross + amount / maximum, 1.0)
        times, is_first_hit = (reward.occurred, reward.posted - reward.occurred), not before and reward.amount > 0
        yield Event(signal, not position, gross - before, gross**2 - before**2, *times, path * is_first_hit)
    refunds = [reward.revised for reward in rewards if reward.first_amount > reward.amount]
    if signal == LONG and refunds and (refunded := gross - net) > 0:
        yield Event(REFUND, amount=refunded, square=refunded**2, delay=max(refunds))
    if net > 1:
        yield Event(excess_of(signal), amount=net - 1, square=net**2 - 1)
