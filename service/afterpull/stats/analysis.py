"""The analyses of one snapshot, each made once and only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.signals import REWARDS
from afterpull_policies.inference.lift import Lift
from afterpull_policies.inference.summary import Summary
from afterpull_policies.model.beliefs import share_of_wins_among
from afterpull_policies.model.posterior import Posterior

from ..commit.clock import to_text
from ..experiments.eligibility import last_resort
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
        return [str(self.experiment.columns[column]) for column in self.experiment.live_then_removed.tolist()]

    @cached_property
    def stopped(self) -> dict[str, str]:
        """The live arms that have broken a guardrail, each with its signal."""
        experiment = self.experiment
        if not experiment.definition.catalog:
            return {arm: signal for arm, signal in experiment.stopped.items() if arm in experiment.position_of}
        return {arm: experiment.rules.names[it] for arm, it in self.snapshot.stops.under(experiment.rules).items()}

    @property
    def evidence(self) -> Evidence:
        return self.snapshot.of_arms

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.evidence)

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.posterior)

    @cached_property
    def sides(self) -> Evidence | None:
        experiment = self.experiment
        return (
            self.snapshot.evidence(np.array(experiment.sides))
            if experiment.definition.holdout and experiment.sides
            else None
        )

    @cached_property
    def lift(self) -> Lift | None:
        return Lift.of(self.sides) if self.sides else None

    @cached_property
    def probability_best(self) -> Floats:
        """Of each live arm. One that has been stopped cannot be the best, unless it is all that there is."""
        beliefs, experiment = self.summary.beliefs, self.experiment
        among = ~experiment.is_stopped | np.equal(experiment.definition.arms, last_resort(experiment) or "")
        return (beliefs.probability_best if among.all() else share_of_wins_among(beliefs.draws, among)).ravel()

    def label(self, signal: int) -> str:
        """What the experiment's owner calls it."""
        if terms := self.experiment.definition.signals.get(name := self.evidence.rules.names[signal]):
            return terms.label or name
        return getattr(self.experiment.definition, f"{REWARDS[signal]}_label") or f"{REWARDS[signal]} reward"

    def time_text(self, age: float) -> str:
        return to_text(self.experiment.time_ms(age))

    def start_of_epoch(self, epoch: int) -> str:
        design = self.posterior.design
        return self.time_text(float(design.cells.times[0, design.epoch_starts[epoch] :].min()))
