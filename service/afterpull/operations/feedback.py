"""Applying feedback to pull records, by the rules in `afterpull_policies.pull`."""

from collections.abc import Mapping, Sequence

from afterpull_policies.evidence import outcome as pull
from afterpull_policies.evidence.outcome import ClosedError, ConflictError, Outcome, RefusalError, Reward
from afterpull_policies.evidence.totals import ON_CLOSE

from ..engine.clock import to_ms, to_text
from ..schema import limits
from ..schema.messages import Feedback, Long, Receipt, Short, Void
from ..schema.problems import Problem, unknown_pull
from ..storage.experiment import Experiment
from ..storage.keys import DELAYS, TOTALS, Address, cohort_bucket
from ..storage.record import NO_GROUP, Record, decode, encode
from ..storage.store import Cells, Change, Wanted

_REFUSALS = {ConflictError: "conflict", ClosedError: "closed"}


def records_wanted(items: Sequence[tuple[Address, Feedback]]) -> Wanted:
    wanted: dict[str, list[str]] = {}
    for address, _ in items:
        wanted.setdefault(address.page, []).append(address.secret)
    return wanted


def add_terms(change: Change, slot: int, cohort: str | None, terms: Mapping[str, float], times: float) -> None:
    """Add to a slot's totals, and to its share of a cohort that is still open."""
    for field, amount in terms.items():
        if amount:
            cell = f"{field}:{slot}"
            change.add[TOTALS][cell] += amount * times
            if cohort and field in ON_CLOSE:
                change.add[cohort][cell] += amount * times


class Bookkeeper:
    """Applies one group's feedback in order. Each item sees what the ones before it did."""

    def __init__(
        self, experiment: Experiment, pages: dict[str, Cells], fence: int, now_ms: int, change: Change
    ) -> None:
        self._experiment = experiment
        self._rules = experiment.rules
        self._pages = pages
        self._fence = fence
        self._now_ms = now_ms
        self._change = change
        # Pulls with the same arm, cohort and outcome change the totals alike, so they are counted together.
        self._outcomes: dict[tuple[int, int, int, Outcome], int] = {}

    def apply(self, address: Address, item: Feedback) -> Receipt | Problem:
        stored = self._pages[address.page].get(address.secret)
        if stored is None:
            return unknown_pull()
        record = decode(stored)
        age_ms = max(self._now_ms - record.time_ms, 0)
        if age_ms > self._experiment.retention_ms:
            return unknown_pull()
        cohort = self._rules.cohort(self._experiment.age(record.time_ms))
        closed = age_ms / 1000 > self._rules.open_for or cohort < self._fence

        answer: Receipt | Problem
        try:
            outcome = self._outcome(record, item, age_ms, closed)
        except Problem as problem:
            return problem
        except RefusalError as refusal:
            answer = Problem(_REFUSALS.get(type(refusal), "invalid"), str(refusal))
            if not (isinstance(refusal, ClosedError) and isinstance(item, Long)) or record.outcome.late:
                return answer
            outcome = record.outcome._replace(late=True)
        else:
            answer = {"status": "duplicate" if outcome is record.outcome else "recorded"}
            if isinstance(item, Long) and outcome.long_amount > self._rules.long_max:
                answer["capped"] = True
        if outcome is not record.outcome:
            self._change.expect[address.page].setdefault(address.secret, stored)
            revised = encode(Record(*record[:6], outcome, record.eligible))
            self._change.put[address.page][address.secret] = self._pages[address.page][address.secret] = revised
            for state, sign in ((record.outcome, -1), (outcome, 1)):
                key = (record.arm, record.group, cohort, state)
                self._outcomes[key] = self._outcomes.get(key, 0) + sign
        return answer

    def settle(self) -> None:
        """Add the difference that the feedback made to the totals."""
        net: dict[tuple[int, int], dict[str, float]] = {}
        for (arm, group, cohort, outcome), times in self._outcomes.items():
            terms, binned = pull.contribution(outcome, self._rules)
            for slot in (arm,) if group == NO_GROUP else (arm, group):
                sums = net.setdefault((slot, cohort), {})
                for field, amount in terms.items():
                    sums[field] = sums.get(field, 0.0) + amount * times
                for (field, delay_bin), amount in binned.items():
                    if amount:
                        self._change.add[DELAYS][f"{field}:{slot}:{delay_bin}"] += amount * times
        for (slot, cohort), sums in net.items():
            add_terms(self._change, slot, cohort_bucket(cohort) if cohort >= self._fence else None, sums, 1)

    def _outcome(self, record: Record, item: Feedback, age_ms: int, closed: bool) -> Outcome:
        if isinstance(item, Void):
            return pull.voided(record.outcome, closed)
        self._check_range(item)
        occurred, posted = self._occurred_ms(record, item, age_ms) / 1000, age_ms / 1000
        if occurred <= self._rules.window:
            occurred = min(occurred, posted)
        if isinstance(item, Short):
            return pull.with_short(record.outcome, Reward(item.reward, occurred, posted), self._rules, closed)
        return pull.with_long(record.outcome, Reward(item.reward, occurred, posted, item.event_id), self._rules, closed)

    def _check_range(self, item: Short | Long) -> None:
        rules = self._rules
        if isinstance(item, Short) and item.reward > rules.short_max:
            raise Problem(
                "invalid",
                f"reward: {item.reward} is above the experiment's short_max ({rules.short_max}). "
                "Scale it down, or use an experiment with a higher short_max.",
            )
        if isinstance(item, Long) and item.reward > rules.long_max and not self._experiment.definition.cap_rewards:
            raise Problem(
                "invalid",
                f"reward: {item.reward} is above the experiment's long_max ({rules.long_max}). "
                "Scale it down, or use an experiment with cap_rewards or a higher long_max.",
            )

    def _occurred_ms(self, record: Record, item: Short | Long, age_ms: int) -> int:
        if item.occurred_at is None:
            return age_ms
        delay_ms, tolerance = to_ms(item.occurred_at) - record.time_ms, limits.CLOCK_TOLERANCE_SECONDS * 1000
        if not -tolerance <= delay_ms <= age_ms + tolerance:
            raise Problem(
                "invalid",
                f"occurred_at must lie between the pull ({to_text(record.time_ms)}) and now "
                f"({to_text(self._now_ms)}). Check the sender's clock and time zone.",
            )
        return max(delay_ms, 0)
