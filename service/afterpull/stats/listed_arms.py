"""The figures of each arm of an experiment that lists its arms."""

import math

import numpy as np

from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.evidence.totals import Totals
from afterpull_policies.inference.diagnosis import uncapped

from ..schema.stats import ArmStats
from .analysis import Analysis
from .intervals import has_evidence, interval, means
from .signals import arm_signals


def listed_arms(analysis: Analysis) -> list[ArmStats]:
    experiment, evidence, summary = analysis.experiment, analysis.evidence, analysis.summary
    totals, rules, lifetime, current = evidence.totals, evidence.rules, summary.lifetime, summary.current
    policy, state = POLICIES[experiment.definition.policy], analysis.snapshot.state.state(experiment)
    live_totals = Evidence(rules, Totals(*(field[:, : len(experiment.live)] for field in totals)))
    index = policy.index(
        summary.beliefs if policy.reads_table else policy.assess(live_totals, np.random.default_rng(0)), state
    )
    short_means = means(*evidence.known_short(), rules.short_max)
    long_means = means(*evidence.final_long(), rules.long_max)
    excess = totals.closed_long_excess if rules.silence_is_zero else totals.long_excess
    whole_means = means(evidence.final_long()[0], evidence.final_long()[1] + excess, rules.long_max)
    projected_whole = (rules.long_max * uncapped(evidence, lifetime.long.value))[0].tolist()
    known, pending = has_evidence(evidence), totals.pending
    arms: list[ArmStats] = []
    for arm in range(totals.pulls.shape[1]):
        live, has_short = arm < len(experiment.live), short_means[arm] is not None
        arms.append(
            {
                "pulls": round(totals.pulls[0, arm]),
                "pending": round(pending[0, arm]),
                "short_count": round(totals.short_count[0, arm]),
                "short_mean": short_means[arm],
                "long_count": round(totals.long_count[0, arm]),
                "long_mean": long_means[arm],
                "long_late": round(totals.long_late[0, arm]),
                "long_capped": round(totals.long_capped[0, arm]),
                "long_mean_uncapped": whole_means[arm],
                "projected_long_uncapped": projected_whole[arm] if known[arm] else None,
                **interval(lifetime.objective, arm, known[arm]),
                "active": live and bool(state.active[0, arm] and not experiment.is_stopped[0, arm]),
                "removed": not live,
                "short": interval(lifetime.short, arm, has_short, rules.short_max),
                "projected_long": interval(lifetime.long, arm, known[arm], rules.long_max),
                "current": {
                    **interval(current.objective, arm, known[arm]),
                    "short": interval(current.short, arm, has_short, rules.short_max),
                    "long": interval(current.long, arm, known[arm], rules.long_max),
                },
                "probability_best": float(analysis.probability_best[arm]) if live else 0.0,
                "index": {name: _finite(values[0, arm]) for name, values in index.items() if live},
                "signals": arm_signals(analysis, arm),
                "stopped_by": experiment.stopped.get(analysis.names[arm]),
            }
        )
    return arms


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
