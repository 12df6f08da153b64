"""Fitting the feature model: shared weights to the sample of examples, and own effects to each arm's exact sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import TINY, Floats, ratio, sums_by
from ...evidence.arm_sums import ArmSums
from ...evidence.audience import row_of
from ...evidence.candidates import median_of
from ...evidence.examples import Examples
from ...evidence.features import Feature
from ...evidence.signals import LONG
from ..context.screening import Flaw, flaws_of
from ..posterior import Posterior
from .fitting import FIRST_SHAPE, FIRST_VARIANCE, SignalFit, fit_signal
from .model import Doubt, FeatureModel, Residual
from .offsets import timeless_factors
from .own_effects import doubting_falls, own_effects
from .screening import PERIOD, SLOT, STEP, TIMES, Terms, flaws_of_arms, is_timeless
from .spans import mean_over, pooled_mean, refunded_share, traffic_since
from .terms import Part, Rows, Scale, SparseDesign, is_of_arms
from .training import Lead, Training

_UNSEEN_RATE = 0.1  # a guess at a signal's rate before its first event, relative to the commonest one's
_CLEAR_SLOPE = 3.5  # standard errors
_OWN_EVENTS = 4.0  # with this many, half of what is known of a listed arm's rate comes from its own rewards


class _Whole(NamedTuple):
    """One signal's log rate, with what it takes over from earlier ones."""

    weights: Floats
    effects: Floats  # (arms + 1,): now
    lifetime: Floats  # the same, with no regard to changes
    loading: Floats  # (signals,): how far each signal's own part moves this one


def learn_features(
    examples: Examples, posterior: Posterior, previous: FeatureModel | None
) -> tuple[FeatureModel, ArmSums]:
    """The model, and the arms' sums as it reads them. The sample must have a pull that had candidates."""
    return _Learning(Training(examples, posterior), previous).result()


class _Learning:
    def __init__(self, training: Training, previous: FeatureModel | None) -> None:
        self._training, self._previous = training, previous
        self._sums, self._signals = training.examples.arms, list(training.rules.names)
        self._flaws, features = _usable(training)
        scales = {
            it: Scale.of(training.values_of(it)[training.is_pull], is_number=it.is_number)
            for it in (*features, SLOT, STEP, PERIOD)
        }
        self._terms = Terms([it for it in features if scales[it].size > 1])
        kept = filter(previous.is_in_use, previous.design.terms) if previous else ()
        self._design = SparseDesign(
            scales, list(dict.fromkeys([*self._terms.lasting, *(it for it in kept if it in self._terms.chances)]))
        )
        self._rows = Rows(scales, len(training.rows), training.values_of)
        self._rng = np.random.default_rng(training.examples.seen)
        self._fits: dict[int, SignalFit] = {}
        self._wholes: dict[int, _Whole] = {}
        self._rates: dict[int, Floats] = {}  # by row: the expected amount
        self._surprises: dict[int, Floats] = {}  # by span: the events over those expected
        self._rescaling = np.ones((len(self._signals), len(self._sums.names)))
        self._variances = np.zeros((len(self._signals), len(self._sums.names) + 1))
        self._usual = np.zeros_like(self._variances)
        self._pooled_rates = self._rates_of_events()
        self._before = np.ones((len(self._signals), self._rows.count))
        if previous:
            self._before[: len(previous.weights)] = timeless_factors(previous, self._rows.count, training.values_of)

    def result(self) -> tuple[FeatureModel, ArmSums]:
        for signal in self._training.posterior.funnel.order:
            self._learn(signal)
        design, sums = self._design, self._sums.rescaled(self._rescaling)
        fits, wholes = [self._fits[it] for it in self._signals], [self._wholes[it] for it in self._signals]
        lifetime = np.exp([it.lifetime[sums.arm] for it in wholes])
        mean_factors = ratio((sums.expected * lifetime).sum(axis=1) + 1, (sums.expected > 0) @ sums.pulls + 1)
        shares = self._shares_of_objective()
        loading = ratio(shares.clip(0), shares.clip(0).sum()) @ np.array([it.loading for it in wholes])
        variance, information = (
            self._stacked([it.variance for it in fits]),
            self._stacked([it.information for it in fits]),
        )
        information /= np.array([[max(self._share_arrived(signal), 0.01)] for signal in self._signals])
        of_columns = loading**2 @ (variance / (1 + information * variance) * information.any(axis=1, keepdims=True))
        model = FeatureModel(
            design=design,
            weights=self._stacked([it.weights for it in wholes]),
            arms=sums.names,
            effects=np.array([it.effects for it in wholes], np.float32),
            usual=self._usual.astype(np.float32),
            sizes=shares / mean_factors,
            doubt=Doubt(
                of_columns * design.marking(is_of_arms), self._variances.astype(np.float32), loading, self._pooled_rates
            ),
            slots=self._slots(),
            flaws=[it for it in self._flaws if it.kind != "large_numbers" or not self._matters(it.feature)],
            residual=Residual(
                weights=self._stacked([it.weights for it in fits]),
                variance=variance,
                is_on=np.any([np.pad(it.is_on, (0, len(design.terms) - len(it.is_on))) for it in fits], axis=0),
                slope=np.array([it.slope for it in fits]),
                shape=np.array([it.shape for it in fits]),
            ),
        )
        return model, sums

    def _learn(self, signal: int) -> None:
        training, at, arm = self._training, row_of(signal), self._training.arm_in_sums
        index, lead = self._index(signal)
        of_arms = self._design.marking(is_of_arms)
        guide, level = self._logs(np.array([index.weights * of_arms, index.weights * ~of_arms]))
        guide += index.lifetime[arm]
        counts, fit = training.counts(signal, lead), self._start(at)
        if is_fitted := bool(counts.events.any() and counts.exposure.any()):
            counts = counts._replace(exposure=counts.exposure * np.exp(guide + level))
            fit = fit_signal(fit, self._terms, training.values_of, counts, guide, self._rng)
        else:  # any events that the last fit had have been voided, or were an import's
            fit = fit._replace(weights=0 * fit.weights, slope=0.0)
        self._fits[signal], self._design, growth = fit, fit.design, 1 + fit.slope
        weights = fit.weights + self._stacked([index.weights * np.where(of_arms, growth, 1)])[0]
        ranking, timeless = self._logs(
            weights * np.array([self._design.marking(it) for it in (is_of_arms, is_timeless)])
        )
        self._rescale(at, np.exp(timeless))
        self._note_usual(at, np.exp(ranking))
        by_period = self._levels(weights)
        exposure = self._sums.expected[at] * self._rescaling[at, self._sums.arm]
        exposure *= np.exp(growth * index.lifetime)[self._sums.arm]
        lifetime, now, rate = self._own_effects(signal, exposure, by_period, lead, is_fitted=is_fitted)
        lifetime += growth * index.lifetime
        loading = growth * index.loading + (np.arange(len(self._signals)) == at)
        self._wholes[signal] = _Whole(weights, now + growth * index.effects, lifetime, loading)
        self._rates[signal] = rate * np.exp(timeless + lifetime[arm]) * by_period[training.period]

    def _own_effects(
        self, signal: int, exposure: Floats, by_period: Floats, lead: Lead | None, *, is_fitted: bool
    ) -> tuple[Floats, Floats, float]:
        """The logarithms of the lifetime ones and of the present ones, and the amount per unit of exposure."""
        training, sums, at = self._training, self._sums, row_of(signal)
        pooled = training.posterior.exposures[signal]
        per_amount, (per_pull, per_posting, staying) = pooled.events_per_amount.item(), training.arrivals[signal]
        levels = by_period, by_period * per_pull / staying, by_period * per_posting / staying
        in_the_end, so_far, if_posted = (exposure * mean_over(pooled, it, *sums.extents()) for it in levels)
        so_far += if_posted * ratio(sums.posted[at], sums.pulls)
        due = so_far * (1 + lead.share * (lead.by_span - 1)) if lead else so_far
        events = sums.amount[at] * per_amount * is_fitted
        rate = _pooled_rate(sums.by_arm(events), sums.by_arm(due), self._fits[signal].shape)
        # What it takes over from earlier signals has been doubted with them.
        level = mean_over(pooled, self._levels(self._fits[signal].weights), *sums.extents())
        own = doubting_falls(own_effects(sums, events, due * rate), sums, level, traffic_since(pooled, sums.times[0]))
        self._surprises[signal] = np.where(so_far * rate > 0, ratio(events, so_far * rate * own.lifetime[sums.arm]), 1)
        if is_fitted and training.rules.silence_is_zero:
            pending = sums.by_arm(in_the_end - so_far).clip(0) * rate * own.now
        else:
            pending = sums.by_arm(sums.pulls - sums.posted[at]).clip(0) * self._pooled_rates[at]
        self._variances[at] = 1 / np.r_[1 / (own.variance + TINY) + pending, own.shape]
        return np.log(np.r_[own.lifetime, 1]), np.log(np.r_[own.now, 1]), rate / per_amount

    def _index(self, signal: int) -> tuple[_Whole, Lead | None]:
        funnel = self._training.posterior.funnel
        earlier, shares = list(self._wholes.values()), funnel.index(signal)[0]
        if not shares.any():
            arms = np.zeros(len(self._sums.names) + 1)
            return _Whole(np.zeros(self._design.width), arms, arms, np.zeros(len(self._signals))), None
        weights = shares @ self._stacked([it.weights for it in earlier])
        index = _Whole(weights, *(shares @ np.array(part) for part in list(zip(*earlier, strict=True))[1:]))
        lead = funnel.order[shares.argmax()]
        share = self._training.share_following(signal, lead) * bool(self._rates[lead].all())
        return index, Lead(lead, share, self._rates[lead], self._surprises[lead]) if share else None

    def _start(self, at: int) -> SignalFit:
        design, previous = self._design, self._previous
        weights, variance = np.zeros(design.width), np.full(design.width, FIRST_VARIANCE)
        unfitted = np.zeros(design.width), np.zeros(len(design.terms), bool)
        if previous is None or at >= len(previous.weights):
            return SignalFit(design, weights, variance, 0.0, FIRST_SHAPE, *unfitted)
        old, column = previous.residual, design.columns_in(previous.design)
        is_known = (column >= 0) & (old.variance[at, column] > 0)
        weights[is_known], variance[is_known] = old.weights[at, column[is_known]], old.variance[at, column[is_known]]
        return SignalFit(design, weights, variance, float(old.slope[at]), float(old.shape[at]), *unfitted)

    def _rescale(self, at: int, factors: Floats) -> None:
        """An arm's sum of factors follows the new weights as far as those of its pulls in the sample do."""
        training = self._training
        after, before = (
            sums_by(training.arm, it * training.is_pull, training.arms) for it in (factors, self._before[at])
        )
        overall = after.sum() / before.sum()
        self._rescaling[at] = np.r_[np.where(before > 0, ratio(after, before), overall), overall][training.arm_of_sums]

    def _note_usual(self, at: int, factors: Floats) -> None:
        training = self._training
        summed, pulls = (sums_by(training.arm, it * training.is_pull, training.arms) for it in (factors, 1.0))
        overall = np.log(summed.sum() / pulls.sum())
        own = np.r_[np.where(pulls > 0, np.log(ratio(summed, pulls) + TINY), overall), overall][training.arm_of_sums]
        events = self._sums.by_arm(self._sums.pulls) * self._pooled_rates.max()
        self._usual[at] = np.r_[overall + (own - overall) * events / (events + _OWN_EVENTS), overall]

    def _rates_of_events(self) -> Floats:
        exposures = [self._training.posterior.exposures[signal] for signal in self._signals]
        rates = np.array([pooled_mean(it) * it.events_per_amount.item() for it in exposures])
        return np.where(rates > 0, rates, _UNSEEN_RATE * rates.max())

    def _shares_of_objective(self) -> Floats:
        posterior = self._training.posterior
        weights = posterior.evidence.rules.objective
        sizes = np.array([weights.get(it, 0) * pooled_mean(posterior.exposures[it]) for it in self._signals])
        sizes[row_of(LONG)] *= 1 - refunded_share(posterior)
        if not sizes[row_of(LONG)]:  # until it comes, its index stands for it
            sizes[row_of(LONG)] = sizes.clip(0).sum() or max(map(pooled_mean, posterior.exposures.values())) or 1
        return sizes

    def _share_arrived(self, signal: int) -> float:
        exposure = self._training.posterior.exposures[signal]
        return float(ratio(exposure.by_period.sum(), exposure.design.pulls.sum()))

    def _slots(self) -> Floats:
        """A slot is taken to scale all rewards alike, so the commonest measures it."""
        signal, term = self._signals[self._pooled_rates.argmax()], (Part(SLOT),)
        fit, count = self._fits[signal], int(self._training.rows["slot"].max()) + 1
        column = self._design.columns[term].start + self._design.scales[SLOT].levels(np.arange(count, dtype=float))
        return np.array([self._wholes[signal].weights[column], 1 / (fit.information + 1 / fit.variance)[column]])

    def _matters(self, number: str) -> bool:
        """Whether its line clearly has a slope, for any signal."""
        if (columns := self._design.columns.get((Part(Feature(number, True, "arm"), True),))) is None:
            return False
        return any((it.weights**2 * it.information)[columns].sum() > _CLEAR_SLOPE**2 for it in self._fits.values())

    def _levels(self, weights: Floats) -> Floats:
        """By period."""
        periods = Rows(self._design.scales, len(self._training.cells.periods), self._training.of_periods)
        return np.asarray(np.exp(self._design.logs(weights[None], periods, TIMES.__contains__)[0]))

    def _logs(self, weights: Floats) -> Floats:
        return self._design.logs(weights, self._rows)

    def _stacked(self, by_column: Sequence[Floats]) -> Floats:
        """With zeros for the terms that have been added since."""
        return np.array([np.pad(it, (0, self._design.width - len(it))) for it in by_column])


def _usable(training: Training) -> tuple[list[Flaw], list[Feature]]:
    table, pulls = training.examples.table, training.rows[training.is_pull]
    of_visitors, of_arms = (
        flaws_of(table.of_side("visitor"), pulls["context"], pulls["time"]),
        flaws_of_arms(table, pulls["context"]),
    )
    unused = {(it.feature, "visitor") for it in of_visitors if it.kind == "clock"}
    for name in (it.feature for it in of_arms if it.kind in ("identifier", "clock")):
        unused |= {(name, "arm"), (median_of(name).name, "offer")}
    return of_visitors + of_arms, [it for it in table.features if (it.name, it.side) not in unused]


def _pooled_rate(events: Floats, exposure: Floats, shape: float) -> float:
    """The likeliest rate of an arm whose own effect is 1. The busiest arms are the best, so they must not set it."""
    rate = float(ratio(events.sum(), exposure.sum())) * bool(exposure.any())
    for _ in range(8):
        weight = 1 / (shape + rate * exposure)
        rate = float(ratio(weight @ events, weight @ exposure)) * bool(rate)
    return rate
