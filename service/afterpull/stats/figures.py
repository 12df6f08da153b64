"""The numbers in an experiment's stats."""

import numpy as np

from afterpull_policies.evidence.signals import LONG, SHORT

from ..commit.clock import to_text
from ..schema.stats import Stats
from .analysis import Analysis
from .arms import arms_of, busiest
from .candidates import features_of_arms
from .context import context_of, slots_of
from .holdout import holdout_of
from .signals import delay_of, signals_of
from .verdict import verdict_of
from .warnings import warnings_of


def stats_of(analysis: Analysis) -> Stats:
    experiment, summary = analysis.experiment, analysis.summary
    rules, is_catalog = experiment.rules, experiment.definition.catalog
    arms = arms_of(analysis)
    totals, long_per_short = analysis.evidence.totals, summary.long_per(SHORT)
    return {
        "name": experiment.name,
        "policy": experiment.definition.policy,
        "as_of": to_text(analysis.snapshot.now_ms),
        "pulls": round(totals.pulls.sum()),
        "pending": round(totals.pending.sum()),
        "arms": busiest(arms)
        if is_catalog
        else dict(zip(arms.names, arms.stats(np.arange(len(arms.names))), strict=True)),
        "delay": delay_of(
            analysis, LONG, round((totals.long_hits if rules.silence_is_zero else totals.long_count).sum())
        ),
        "long_per_short": long_per_short and long_per_short * rules.long_max / rules.short_max,
        "signals": signals_of(analysis),
        "holdout": holdout_of(analysis),
        "unattributed": analysis.snapshot.unattributed,
        "imported": sum(it.rows for it in experiment.imports),
        "context": context_of(analysis),
        "candidates": features_of_arms(analysis),
        "catalog": {"arms": len(arms.names), "stopped": len(analysis.stopped)} if is_catalog else None,
        "slots": slots_of(analysis),
        "verdict": verdict_of(analysis),
        "warnings": warnings_of(analysis),
    }
