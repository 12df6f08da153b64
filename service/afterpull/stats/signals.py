"""What stats say of each signal: its delay, how much long reward follows it, and each arm's rate."""

from afterpull_policies.evidence.signals import LONG
from afterpull_policies.inference.delay_curve import DelayCurve

from ..schema.stats import ArmSignalStats, DelayStats, SignalStats
from .analysis import Analysis
from .intervals import interval

_QUANTILES = (10, 25, 50, 75, 90, 99)


def signals_of(analysis: Analysis) -> dict[str, SignalStats]:
    rules, funnel, found = analysis.evidence.rules, analysis.posterior.funnel, dict[str, SignalStats]()
    for signal, terms in rules.further.items():
        count = round(analysis.snapshot.counts(signal)[analysis.experiment.arm_columns].sum())
        ratio = analysis.summary.long_per(signal) if funnel.events(LONG).item() > 0.5 else None
        share = None if ratio is None else funnel.following(signal).item()
        found[terms.name] = {
            "count": count,
            "delay": delay_of(analysis, signal, count),
            "long_per_unit": share and ratio and share * ratio * rules.long_max / terms.max,
            "long_share": share,
        }
    return found


def arm_signals(analysis: Analysis, arm: int) -> dict[str, ArmSignalStats]:
    column, found = analysis.experiment.live_then_removed[arm], dict[str, ArmSignalStats]()
    for signal, terms in analysis.evidence.rules.further.items():
        exposure, band = analysis.posterior.exposures[signal], analysis.summary.lifetime.by_signal[signal]
        is_known = exposure.moments.pulls[0, arm] > 0.5 and (
            exposure.has_events[0, 0] or exposure.by_period[0, arm].any()
        )
        count = round(analysis.snapshot.counts(signal)[column])
        found[terms.name] = {"count": count, **interval(band, arm, is_known, terms.max)}
    return found


def delay_of(analysis: Analysis, signal: int, rewards: int) -> DelayStats:
    delay = analysis.posterior.exposures[signal].delay
    if not delay.any_events.all():
        return {"rewards": 0, "quantiles": None, "seconds": [], "share": []}
    curve = DelayCurve.of(delay, analysis.evidence.rules)
    seconds, share = curve.seen()
    return {
        "rewards": rewards,
        "quantiles": {f"p{percent}": curve.quantile(percent / 100) for percent in _QUANTILES},
        "seconds": seconds.tolist(),
        "share": share.round(4).tolist(),
    }
