"""Keeping the sums equal to the records."""

from collections import defaultdict

from afterpull_policies.evidence.contribution import totals_of
from afterpull_policies.evidence.outcome import Outcome

from ..store import journal
from ..store.examples import NewExamples
from ..store.experiment import Experiment
from ..store.interface import Change
from ..store.keys import Address
from ..store.record import NO_SIDE, Record
from ..store.sums import add_to_totals


class Bookkeeper:
    """Told of each record that a commit makes or changes, it adds the difference to every sum in that same commit."""

    def __init__(self, experiment: Experiment, fence: int) -> None:
        self._experiment = experiment
        self._fence = fence
        self._entries: list[bytes] = []
        self._examples = NewExamples(experiment)
        # Pulls with the same arm, side, cohort and outcome change the totals alike, so they are counted together.
        self._served: defaultdict[tuple[int, int, int], int] = defaultdict(int)
        self._outcomes: defaultdict[tuple[int, int, int, Outcome], int] = defaultdict(int)

    def made(self, addresses: list[Address], records: list[Record], now_ms: int) -> None:
        experiment = self._experiment
        cohort = experiment.cohort_of(now_ms)
        for record in records:
            self._served[record.arm, record.side, cohort] += 1
            self._entries.append(journal.new_pull(experiment, record))
        for address, record in zip(addresses, records, strict=True) if experiment.contextual else ():
            self._examples.note(address, None, record)

    def changed(self, address: Address, before: Record, after: Record) -> None:
        if after.context:
            self._examples.note(address, before, after)
        cohort = self._experiment.cohort_of(before.time_ms)
        for record, sign in ((before, -1), (after, 1)):
            self._outcomes[record.arm, record.side, cohort, record.outcome] += sign
        self._entries += journal.difference(self._experiment, before, after)

    def settle(self, change: Change) -> None:
        for (arm, side, cohort), pulls in self._served.items():
            for column in _columns(arm, side):
                add_to_totals(change, column, {"served": pulls, "pulls": pulls}, cohort, self._fence)
        if self._outcomes:
            for (column, cohort), sums in self._net_of_outcomes().items():
                add_to_totals(change, column, sums, cohort, self._fence)
        journal.append(change, self._entries)
        self._examples.append_to(change)

    def _net_of_outcomes(self) -> dict[tuple[int, int], dict[str, float]]:
        """By column and cohort."""
        net: dict[tuple[int, int], dict[str, float]] = {}
        for (arm, side, cohort, outcome), times in self._outcomes.items():
            terms = totals_of(outcome, self._experiment.rules)
            for column in _columns(arm, side):
                sums = net.setdefault((column, cohort), {})
                for field, amount in terms.items():
                    sums[field] = sums.get(field, 0.0) + amount * times
        return net


def _columns(arm: int, side: int) -> tuple[int, ...]:
    return (arm,) if side == NO_SIDE else (arm, side)
