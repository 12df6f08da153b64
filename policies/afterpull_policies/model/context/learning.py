"""Fitting the weights of contexts and offers to the examples, given what the exact sums say of all else."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, ratio, sums_by
from ...evidence.audience import Audience
from ...evidence.cells import offers_per_step
from ...evidence.contexts import ContextTable
from ...evidence.evidence import Evidence
from ...evidence.examples import Examples
from ...evidence.signals import PULL, REWARDS
from ..posterior import Posterior
from .model import DRAWS, ContextModel
from .offers import OfferWeights, weigh_offers
from .regression import Variances, Weights, regress
from .screening import Cells, choose_terms, flaws_of, scales_of
from .terms import Design

_GROWTH_PER_FIT = 0.05
_FEWEST_NEW, _MOST_NEW = 100, 20_000  # examples between fits
_STEPS, _STEPS_AFRESH = 2, 5
_AUDIENCE_PULLS = 5.0  # a step with fewer of an arm's pulls than this mostly takes the arm's overall audience
_COMMON_SHARE = 0.05
_LARGEST_LOG = 4.0


def examples_between_fits(seen: float) -> float:
    return min(max(seen * _GROWTH_PER_FIT, _FEWEST_NEW), _MOST_NEW)


class _Surface(NamedTuple):
    """One kind of reward's log rate, as weights on the design. Per-arm ones have the shape (columns, arms)."""

    shared: Floats
    own: Floats
    noise: Floats  # (columns, arms, DRAWS): of `own`, about each arm's own audience, where its rate is known

    @classmethod
    def zeros(cls, columns: int, arms: int) -> "_Surface":
        return cls(np.zeros(columns), np.zeros((columns, arms)), np.zeros((columns, arms, DRAWS)))

    @property
    def whole(self) -> Floats:
        return self.shared[:, None] + self.own


def learn(examples: Examples, evidence: Evidence, previous: ContextModel | None) -> ContextModel:
    """The same examples and evidence always give the same model. `previous` saves steps."""
    arms, table = evidence.totals.pulls.shape[1], examples.table
    posterior = Posterior(replace(evidence, audience=previous.audience.of_arms(np.arange(arms)) if previous else None))
    kinds = [_cells(examples, posterior, signal) for signal in REWARDS]
    pulls, visitors, offered = examples.rows[examples.rows["kind"] == PULL], examples.visitors(), table.offered(arms)

    scales, flaws = scales_of(table, visitors), flaws_of(table, pulls["context"], pulls["time"])
    clocks = {flaw.feature for flaw in flaws if flaw.kind == "clock"}
    usable = [at for at, feature in enumerate(table.features) if feature.name not in clocks]
    design = Design(scales, choose_terms(table.values, scales, usable, kinds, arms))
    columns, rng = design.of(table.values), np.random.default_rng(examples.seen)
    guesses, variances = _warm_start(previous, table, design, kinds, arms)
    offers = (
        [it.padded(arms) for it in previous.offer_weights] if previous else [OfferWeights.initial(arms)] * len(kinds)
    )

    surfaces = [_Surface.zeros(design.width, arms)]
    for at, cells in enumerate(kinds):
        # A reward is expected to favour the arms that the one before favours. The regression learns how far it does.
        earlier = surfaces[-1]
        guide, level = (
            _at(columns, earlier.own, cells),
            (columns @ earlier.shared)[cells.context].clip(-_LARGEST_LOG, _LARGEST_LOG),
        )
        offset = level + (offered @ offers[at].mean)[cells.context]
        start = guesses[at] - guide - level if previous else guesses[at]
        fitted, variances[at] = regress(
            columns,
            design.bounds,
            cells.times(offset),
            guide,
            start,
            variances[at],
            _STEPS if previous else _STEPS_AFRESH,
        )
        beyond, slope = _surface(fitted, rng), 1 + fitted.shared[-1]
        surfaces.append(
            _Surface(
                earlier.shared + beyond.shared, slope * earlier.own + beyond.own, slope * earlier.noise + beyond.noise
            )
        )
        offers[at] = weigh_offers(offered, cells.times(_at(columns, surfaces[-1].whole, cells)), offers[at])
    weights = np.array([surface.whole for surface in surfaces[1:]])

    surfaces = [_for_all_visitors(surface, columns, visitors) for surface in surfaces[1:]]
    short, long = (it.plain.mean.sum() for it in posterior.exposures.values())
    of_short = ratio(evidence.rules.kappa * short, evidence.rules.kappa * short + long) if long else 1.0
    objective = _Surface(*(of_short * it + (1 - of_short) * other for it, other in zip(*surfaces, strict=True)))
    common = _common_offers(table, visitors, arms)
    is_mixed = ~np.isin(table.offer_numbers, table.offer_numbers if common is None else common)
    audiences = [
        _audience(surface, columns, visitors, pulls, np.where(is_mixed, offered @ it.mean, np.nan), it.variance)
        for surface, it in zip(surfaces, offers, strict=True)
    ]
    return ContextModel(
        features=list(table.features),
        design=design,
        draws=(objective.own[..., None] + objective.noise).astype(np.float16),
        level=objective.shared,
        audience=Audience(*map(np.array, zip(*audiences, strict=True)))._replace(common_offers=common),
        flaws=flaws,
        weights=weights,
        variances=variances,
        offer_weights=offers,
    )


def _cells(examples: Examples, posterior: Posterior, signal: int) -> Cells:
    """Events, and the exposure that the posterior gives each pull for its time, its slot and its age."""
    rules, rows = posterior.evidence.rules, examples.rows
    rows = rows[(rows["kind"] == signal) | ((rows["kind"] == PULL) & rules.silence_is_zero)]
    arm, step, is_reward = rows["arm"].astype(np.intp), rows["step"], rows["kind"] == signal
    period = posterior.design.cells.period_at(step, (rows["time"] // rules.cohort_width).astype(np.int64))
    events = rows["count"] * rows["amount"] * posterior.exposures[signal].events_per_amount.item()
    exposure, weight = rows["count"] * _offsets(posterior, signal)[arm, period], np.ones(1)
    if posterior.slots:
        exposure = exposure * np.exp(posterior.slots.log_factor[0].take(rows["slot"], mode="clip"))
    if rules.silence_is_zero:
        # Pulls are thinned more than rewards. Each stands for those that were dropped, which adds noise.
        stands_for = examples.chance(signal, arm, step) / examples.chance(PULL, arm, step)
        exposure = exposure * stands_for * ~is_reward
        weight = 1 / (1 + events.sum() / max(exposure.sum(), 1) * np.maximum(stands_for - 1, 0))

    contexts = len(examples.table.keys)
    pairs, pair = np.unique(arm * contexts + rows["context"], return_inverse=True)
    events, exposure = (np.maximum(np.bincount(pair, weight * it, len(pairs)), 0) for it in (events, exposure))
    arm, context = np.divmod(pairs, max(contexts, 1))
    return Cells(context, arm, events, exposure).times(np.zeros(1))


def _offsets(posterior: Posterior, signal: int) -> Floats:
    """(arms, periods): a pull's exposure, for the level, for its arm's latest change and for its age."""
    design, (epoch, log_factor, kind) = posterior.design, (it[0, :, None] for it in posterior.present.accepted)
    trend = np.exp(-log_factor * (design.period_epoch < epoch) * (kind <= signal))
    offset = posterior.present.levels[signal].factors[0, :, design.period_epoch].T * trend
    is_zero = posterior.evidence.rules.silence_is_zero
    return np.asarray(offset * posterior.exposures[signal].delay.arrived[0] if is_zero else offset)


def _common_offers(table: ContextTable, visitors: Floats, arms: int) -> Ints | None:
    """Once sets of arms are too many to tell apart, only the commonest keep levels of their own."""
    numbers, offer = np.unique(table.offer_numbers, return_inverse=True)
    is_common = sums_by(offer, visitors) >= _COMMON_SHARE * visitors.sum()
    return numbers[is_common] if len(numbers) > offers_per_step(arms) else None


def _warm_start(
    previous: ContextModel | None, table: ContextTable, design: Design, kinds: list[Cells], arms: int
) -> tuple[list[Floats], list[Variances]]:
    variances = [Variances.initial(arms, len(design.terms)) for _ in kinds]
    if previous is None:
        return [np.zeros(len(cells.arm)) for cells in kinds], variances
    known = {
        (it.shape, *(previous.features[at] for at in it.features)): old for old, it in enumerate(previous.design.terms)
    }
    for new, term in enumerate(design.terms):
        if (old := known.get((term.shape, *(table.features[at] for at in term.features)))) is not None:
            for now, before in zip(variances, previous.variances, strict=True):
                now.shared[new], now.own[: len(before.own), new] = before.shared[old], before.own[:, old]
    padded = np.column_stack([table.values, np.full(len(table.values), np.nan)])
    columns = previous.design.of(
        padded[:, [table.features.index(it) if it in table.features else -1 for it in previous.features]]
    )
    weights = np.pad(previous.weights, [(0, 0), (0, 0), (0, arms - previous.weights.shape[-1])], mode="mean")
    return [_at(columns, *pair) for pair in zip(weights, kinds, strict=True)], variances


def _at(columns: Floats, weights: Floats, cells: Cells) -> Floats:
    return _of_pairs(columns, weights, cells.context, cells.arm)


def _of_pairs(columns: Floats, weights: Floats, context: Ints, arm: Ints) -> Floats:
    """The log rate of each pair of a context and an arm."""
    if len(columns) * weights.shape[1] < 4 * len(context) * columns.shape[1]:
        logs = (columns @ weights.astype(np.float32))[context, arm]
    else:
        logs = np.einsum("ij,ij->i", columns[context], weights.T[arm])
    return np.asarray(logs.astype(float).clip(-_LARGEST_LOG, _LARGEST_LOG))


def _surface(posterior: Weights, rng: np.random.Generator) -> _Surface:
    """Without the constants: an arm's overall rate comes from the exact sums."""
    shared, own, noise = (
        posterior.shared[:-1].copy(),
        posterior.own[:, :-1].copy(),
        posterior.own_noise(DRAWS, rng)[:, :-1],
    )
    shared[0] = own[:, 0] = noise[:, 0] = 0
    noise[:, 0] = -np.einsum("ac,acd->ad", posterior.centre[:, :-1], noise)
    return _Surface(shared, own.T, noise.swapaxes(0, 1))


def _for_all_visitors(surface: _Surface, columns: Floats, visitors: Floats) -> _Surface:
    """With constants that make every arm's mean factor over all visitors 1."""
    shared, own = surface.shared.copy(), surface.own.copy()
    share = (visitors + 1e-9) / (visitors + 1e-9).sum()
    means = share @ np.exp(
        (columns @ np.column_stack([shared, surface.whole]).astype(np.float32)).clip(-_LARGEST_LOG, _LARGEST_LOG)
    )
    logs = np.log(np.maximum(means, 1e-9))
    shared[0], own[0] = -logs[0], logs[0] - logs[1:]
    return _Surface(shared, own, surface.noise)


def _audience(
    surface: _Surface, columns: Floats, visitors: Floats, pulls: np.ndarray, of_offer: Floats, offer_variance: Floats
) -> tuple[Floats, Floats, Floats]:
    """`of_offer` is the logarithm of each request's level by its offer, or NaN if that has levels of its own."""
    shape = int(pulls["step"].max(initial=0)) + 1, surface.own.shape[1]
    by_context = np.exp(_of_pairs(columns, surface.whole, pulls["context"], pulls["arm"].astype(np.intp)))
    is_mixed = ~np.isnan(of_offer[pulls["context"]])
    by_offer = np.exp(of_offer[pulls["context"][is_mixed]])
    by_offer /= max(by_offer.sum(), 1e-9) / max(len(by_offer), 1)
    everyone = np.tensordot(visitors @ columns / max(visitors.sum(), 1), surface.noise, 1)
    mixed_share = ratio(*(sums_by(pulls["arm"], it, shape[1]) for it in (is_mixed, np.ones(len(pulls)))))
    variance = everyone.var(axis=-1) + offer_variance * mixed_share**2
    by_step = _by_step(by_context, pulls, shape)
    by_step[: pulls["step"].min(initial=shape[0])] = 1  # before the first example there was no context
    return by_step, _by_step(by_offer, pulls[is_mixed], shape), variance


def _by_step(factor: Floats, pulls: np.ndarray, shape: tuple[int, int]) -> Floats:
    """(steps, arms): the mean factor of the pulls."""
    place = np.ravel_multi_index((pulls["step"], pulls["arm"]), shape)
    sums, counts = (np.bincount(place, it, np.prod(shape)).reshape(shape) for it in (factor, np.ones(len(place))))
    overall = (sums.sum(axis=0) + 1) / (counts.sum(axis=0) + 1)
    return np.asarray((sums + _AUDIENCE_PULLS * overall) / (counts + _AUDIENCE_PULLS))
