"""The analyses of one snapshot, each made once and only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.inference.summary import Summary, summarise
from afterpull_policies.model.rates import Rates

from ..commit.clock import to_text
from ..store.experiment import Experiment
from ..store.snapshot import Snapshot


@dataclass(frozen=True)
class Analysis:
    snapshot: Snapshot

    @property
    def experiment(self) -> Experiment:
        return self.snapshot.experiment

    @cached_property
    def names(self) -> list[str]:
        """The live arms, and then the removed ones."""
        experiment = self.experiment
        return [
            *experiment.definition.arms,
            *(arm for arm in experiment.column_of if arm not in experiment.position_of),
        ]

    @cached_property
    def evidence(self) -> Evidence:
        return self.snapshot.evidence(np.array([self.experiment.column_of[arm] for arm in self.names]))

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.evidence, contenders=len(self.experiment.live))

    @cached_property
    def contest(self) -> Evidence:
        """Of the live arms alone."""
        return self.snapshot.evidence(self.experiment.live) if self._has_removed_arms else self.evidence

    @cached_property
    def contest_rates(self) -> Rates:
        return Rates.of(self.contest) if self._has_removed_arms else self.summary.rates

    def label(self, kind: str) -> str:
        """What the experiment's owner calls the `short` or the `long` reward."""
        return getattr(self.experiment.definition, f"{kind}_label") or f"{kind} reward"

    def time_text(self, age: float) -> str:
        return to_text(self.experiment.time_ms(age))

    def start_of_period(self, period: int) -> str:
        periods = self.snapshot.periods
        return self.time_text(float(periods.spans[0, periods.period_starts()[period] :].min()))

    @property
    def _has_removed_arms(self) -> bool:
        return len(self.names) > len(self.experiment.live)
