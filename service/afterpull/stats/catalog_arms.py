"""The figures of a catalogue's arms. Only those that are asked for are worked out."""

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.audience import row_of
from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.inference.arm_figures import ArmFigures

from ..schema.stats import ArmStats, Interval
from ..store.examples import read_journal
from .analysis import Analysis
from .intervals import interval, means

_UNKNOWN: Interval = {"estimate": None, "lower": None, "upper": None}


class CatalogArms:
    def __init__(self, analysis: Analysis) -> None:
        assert analysis.snapshot.arm_sums
        sums, journal = analysis.snapshot.arm_sums
        rows, requests = read_journal(journal, {})
        self._analysis, self._rules = analysis, analysis.experiment.rules
        self._figures = ArmFigures(sums, rows, [it.shown.arm for it in requests], analysis.posterior)
        self.names = self._figures.names

    def values(self, sort: str, arms: Ints) -> Floats:
        if sort == "pulls":
            return self._figures.pulls[arms]
        estimates, is_known = self._figures.estimates(arms)
        band = {"short": estimates.short, "long": estimates.long}.get(sort, estimates.objective)
        values = (band.lower if sort == "lower" else band.value)[0]
        return np.where(is_known[SHORT if sort == "short" else LONG], values, np.nan)

    def stats(self, arms: Ints) -> list[ArmStats]:
        figures, rules, stopped = self._figures, self._rules, self._analysis.stopped
        (estimates, is_known), pending = figures.estimates(arms), figures.pending()[arms].round()
        pulls, posted = figures.pulls[arms], {signal: figures.posted(signal)[arms] for signal in rules.names}
        short_means = means(
            pulls if rules.silence_is_zero else posted[SHORT], figures.amount(SHORT)[arms], rules.short_max
        )
        final_count, final_sum = figures.final_long()
        long_means = means(final_count[arms], final_sum[arms], rules.long_max)
        own_factors, found = self._own_factors(arms), list[ArmStats]()
        for at, name in enumerate(self.names[arm] for arm in arms.tolist()):
            intervals = {
                signal: interval(band, at, is_known[signal][at], rules.maxima[signal])
                for signal, band in estimates.by_signal.items()
            }
            found.append(
                {
                    "pulls": round(pulls[at]),
                    "pending": int(pending[at]),
                    "short_count": round(posted[SHORT][at]),
                    "short_mean": short_means[at],
                    "long_count": round(posted[LONG][at]),
                    "long_mean": long_means[at],
                    "long_late": None,
                    "long_capped": None,
                    "long_mean_uncapped": None,
                    "projected_long_uncapped": None,
                    **interval(estimates.objective, at, is_known[LONG][at]),
                    "active": name not in stopped,
                    "removed": False,
                    "short": intervals[SHORT],
                    "projected_long": intervals[LONG],
                    "current": {**_UNKNOWN, "short": _UNKNOWN, "long": _UNKNOWN},
                    "probability_best": None,
                    "index": {"own_factor": own_factors[at]},
                    "signals": {
                        terms.name: {"count": round(posted[signal][at]), **intervals[signal]}
                        for signal, terms in rules.further.items()
                    },
                    "stopped_by": stopped.get(name),
                }
            )
        return found

    def _own_factors(self, arms: Ints) -> list[float]:
        if (features := self._analysis.snapshot.features) is None:
            return [1.0] * len(arms)
        model = features.fit.model
        return list(map(float, np.exp(model.effects[row_of(LONG), model.numbers([self.names[arm] for arm in arms])])))
