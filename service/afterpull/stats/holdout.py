"""What the holdout shows: the lift in the objective, and the gain in each signal."""

from itertools import accumulate

import numpy as np

from afterpull_policies.arrays import Bools
from afterpull_policies.inference.diagnosis import has_lost_visitors, zeros_are_missing
from afterpull_policies.inference.gain import Gains, spans_of
from afterpull_policies.model.design import Design
from afterpull_policies.model.split import kept_share

from ..schema.stats import Gain, GainStats, HoldoutStats, PeriodGain
from .analysis import Analysis
from .intervals import has_evidence, interval


def holdout_of(analysis: Analysis) -> HoldoutStats | None:
    holdout, sides, lift = analysis.experiment.definition.holdout, analysis.sides, analysis.lift
    if not (holdout and sides and lift):
        return None
    known, pulls = has_evidence(sides), sides.totals.pulls[0]
    has_zeros = not zeros_are_missing(analysis.posterior)
    is_comparable = has_zeros and bool(known.all() and not has_lost_visitors(lift.kept).any())
    return {
        "arm": holdout.arm,
        "share": holdout.share,
        "control": {"pulls": round(pulls[0]), **interval(lift.sides, 0, known[0])},
        "treated": {"pulls": round(pulls[1]), **interval(lift.sides, 1, known[1])},
        "lift": interval(lift.difference, 0, is_comparable),
        "gain": _gains(analysis, has_zeros=has_zeros),
    }


def _gains(analysis: Analysis, *, has_zeros: bool) -> dict[str, GainStats]:
    evidence = analysis.snapshot.evidence(np.ravel(analysis.experiment.stages))
    design, rules = Design(evidence), evidence.rules
    is_fair, spans = has_zeros and not has_lost_visitors(kept_share(evidence, design)).any(), list(spans_of(design))

    def of_signal(signal: int) -> GainStats:
        gains, scale = Gains(evidence, design, signal), rules.maxima[signal]

        def over(periods: Bools | bool) -> Gain:
            pulls, per_pull, is_ripe, total = gains.over(periods)
            is_known = is_fair and bool(pulls.any())
            return {
                "pulls": round(pulls.item()),
                "per_pull": interval(per_pull, 0, is_known and is_ripe.item(), scale),
                "total": interval(total, 0, is_known, scale),
            }

        periods: list[PeriodGain] = [
            {
                "start": analysis.time_text(span.start),
                "end": analysis.time_text(span.end),
                **over(span.periods),
                "running_total": over(so_far)["total"],
            }
            for span, so_far in zip(spans, accumulate((it.periods for it in spans), np.logical_or), strict=True)
        ]
        return {**over(True), "periods": periods}

    return {name: of_signal(signal) for signal, name in rules.names.items()}
