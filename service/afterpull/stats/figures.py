"""The numbers in an experiment's stats."""

import math

import numpy as np

from afterpull_policies.algorithms.catalog import POLICIES
from afterpull_policies.analysis.delay_curve import DelayCurve
from afterpull_policies.analysis.summary import Band, Summary, lift, summarise
from afterpull_policies.arrays import Bools, Floats
from afterpull_policies.evidence.totals import Evidence, long_evidence, short_evidence

from ..engine.clock import to_text
from ..operations.worker import Snapshot
from ..schema.stats import ArmStats, DelayStats, History, HoldoutStats, Interval, Stats
from .words import cautions, verdict

_QUANTILES = (10, 25, 50, 75, 90, 99)


def stats_of(snapshot: Snapshot) -> Stats:
    tallies, _, now_ms = snapshot
    experiment = tallies.experiment
    live, rules = experiment.definition.arms, experiment.rules
    names = [*live, *(arm for arm in experiment.slot_of if arm not in experiment.position_of)]
    evidence = tallies.evidence(np.array([experiment.slot_of[arm] for arm in names]), now_ms, history=True)
    contest = tallies.evidence(experiment.live, now_ms, history=True)
    summary = summarise(evidence, contenders=len(live))
    arms = dict(zip(names, _arms(snapshot, evidence, contest, summary), strict=True))
    return {
        "name": experiment.name,
        "policy": experiment.definition.policy,
        "as_of": to_text(now_ms),
        "pulls": sum(arm["pulls"] for arm in arms.values()),
        "pending": sum(arm["pending"] for arm in arms.values()),
        "arms": arms,
        "delay": _delay(summary.delays),
        "long_per_short": summary.long_per_short and summary.long_per_short * rules.long_max / rules.short_max,
        "holdout": _holdout(snapshot),
        "verdict": verdict(contest, live),
        "warnings": cautions(evidence, summary, names),
    }


def history_of(snapshot: Snapshot) -> History:
    experiment, timeline = snapshot.tallies.experiment, snapshot.tallies.timeline_until(snapshot.now_ms)
    sizes = timeline.cohorts()[1][0].round().astype(int)
    return {
        "times": [to_text(experiment.created_ms + round(age * 1000)) for age in timeline.times.tolist()],
        "pulls": {arm: sizes[slot].tolist() for arm, slot in experiment.slot_of.items()},
    }


def _arms(snapshot: Snapshot, evidence: Evidence, contest: Evidence, summary: Summary) -> list[ArmStats]:
    experiment, totals, rules = snapshot.tallies.experiment, evidence.totals, evidence.rules
    policy, state = POLICIES[experiment.definition.policy], snapshot.state.state(experiment)
    index = policy.index(policy.assess(contest, np.random.default_rng(0)), state)
    short_means = _means(*short_evidence(evidence), rules.short_max)
    long_means = _means(*long_evidence(evidence), rules.long_max)
    known, pending = _has_evidence(evidence), totals.pending
    arms: list[ArmStats] = []
    for arm in range(totals.pulls.shape[1]):
        live = arm < len(experiment.live)
        arms.append(
            {
                "pulls": round(totals.pulls[0, arm]),
                "pending": round(pending[0, arm]),
                "short_count": round(totals.short_count[0, arm]),
                "short_mean": short_means[arm],
                "long_count": round(totals.long_count[0, arm]),
                "long_mean": long_means[arm],
                "long_late": round(totals.long_late[0, arm]),
                **_interval(summary.objective, arm, known[arm]),
                "active": live and bool(state.active[0, arm]),
                "removed": not live,
                "short": _interval(summary.short, arm, short_means[arm] is not None, rules.short_max),
                "projected_long": _interval(summary.long, arm, known[arm], rules.long_max),
                "probability_best": float(summary.probability_best[0, arm]) if live else 0.0,
                "index": {name: _finite(values[0, arm]) for name, values in index.items() if live},
            }
        )
    return arms


def _holdout(snapshot: Snapshot) -> HoldoutStats | None:
    experiment = snapshot.tallies.experiment
    if not (experiment.definition.holdout and experiment.groups):
        return None
    evidence = snapshot.tallies.evidence(np.array(experiment.groups), snapshot.now_ms, history=True)
    (objective, difference), known, pulls = lift(evidence), _has_evidence(evidence), evidence.totals.pulls[0]
    return {
        "arm": experiment.definition.holdout.arm,
        "share": experiment.definition.holdout.share,
        "control": {"pulls": round(pulls[0]), **_interval(objective, 0, known[0])},
        "treated": {"pulls": round(pulls[1]), **_interval(objective, 1, known[1])},
        "lift": _interval(difference, 0, bool(known.all())),
    }


def _delay(curve: DelayCurve) -> DelayStats:
    if not curve.rewards:
        return {"rewards": 0, "quantiles": None, "seconds": [], "share": []}
    seen = slice(int(curve.edges.searchsorted(curve.oldest)) + 1)
    return {
        "rewards": round(curve.rewards),
        "quantiles": {f"p{percent}": curve.quantile(percent / 100) for percent in _QUANTILES},
        "seconds": curve.edges[seen].tolist(),
        "share": curve.cumulative[seen].round(4).tolist(),
    }


def _has_evidence(evidence: Evidence) -> Bools:
    """Arms that have been pulled, once anything at all is known about any arm."""
    totals = evidence.totals
    final = long_evidence(evidence)[0]
    known: Bools = (totals.pulls[0] > 0) & bool((totals.short_count + totals.long_count + final).any())
    return known


def _means(counts: Floats, sums: Floats, scale: float) -> list[float | None]:
    pairs = zip(counts[0].tolist(), sums[0].tolist(), strict=True)
    return [scale * reward / count if count else None for count, reward in pairs]


def _interval(band: Band, arm: int, known: bool, scale: float = 1.0) -> Interval:
    value, lower, upper = (scale * float(field[0, arm]) if known else None for field in band)
    return {"estimate": value, "lower": lower, "upper": upper}


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
