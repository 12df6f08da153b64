"""Fitting the weights of contexts and offers to the examples, given what the exact sums say of all else."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, ratio
from ...evidence.contexts import ContextTable
from ...evidence.evidence import Evidence
from ...evidence.examples import Examples
from ...evidence.signals import PULL, REWARDS
from ..posterior import Posterior
from .audiences import audience_of
from .model import ContextModel
from .offers import OfferWeights, weigh_offers
from .regression import Variances, regress
from .screening import Pairs, choose_terms, flaws_of, scales_of
from .surface import LARGEST_LOG, Surface, at_pairs, for_all_visitors, surface_of
from .terms import FeatureDesign

_GROWTH_PER_FIT = 0.05
_FEWEST_NEW, _MOST_NEW = 100, 20_000  # examples between fits
_STEPS, _STEPS_AFRESH = 2, 5


def examples_between_fits(seen: float) -> float:
    return min(max(seen * _GROWTH_PER_FIT, _FEWEST_NEW), _MOST_NEW)


def learn(examples: Examples, evidence: Evidence, previous: ContextModel | None) -> ContextModel:
    """The same examples and evidence always give the same model. `previous` saves steps."""
    arms, table = evidence.totals.pulls.shape[1], examples.table
    posterior = Posterior(replace(evidence, audience=previous.audience.of_arms(np.arange(arms)) if previous else None))
    kinds = [_pairs(examples, posterior, signal) for signal in REWARDS]
    pulls, visitors, offered = examples.rows[examples.rows["kind"] == PULL], examples.visitors(), table.offered(arms)

    scales, flaws = scales_of(table, visitors), flaws_of(table, pulls["context"], pulls["time"])
    clocks = {flaw.feature for flaw in flaws if flaw.kind == "clock"}
    usable = [at for at, feature in enumerate(table.features) if feature.name not in clocks]
    design = FeatureDesign(scales, choose_terms(table.values, scales, usable, kinds, arms))
    columns, rng = design.of(table.values), np.random.default_rng(examples.seen)
    guesses, variances = _warm_start(previous, table, design, kinds, arms)
    offers = (
        [it.padded(arms) for it in previous.offer_weights] if previous else [OfferWeights.initial(arms)] * len(kinds)
    )

    surfaces, steps = [Surface.zeros(design.width, arms)], _STEPS if previous else _STEPS_AFRESH
    for at, pairs in enumerate(kinds):
        # A reward is expected to favour the arms that the one before favours. The regression learns how far it does.
        earlier = surfaces[-1]
        guide = at_pairs(columns, earlier.own, pairs)
        level = (columns @ earlier.shared)[pairs.context].clip(-LARGEST_LOG, LARGEST_LOG)
        offset = level + (offered @ offers[at].mean)[pairs.context]
        start = guesses[at] - guide - level if previous else guesses[at]
        fitted, variances[at] = regress(columns, design.bounds, pairs.times(offset), guide, start, variances[at], steps)
        surfaces.append(earlier.followed(slope=1 + fitted.shared[-1], beyond=surface_of(fitted, rng)))
        offers[at] = weigh_offers(offered, pairs.times(at_pairs(columns, surfaces[-1].whole, pairs)), offers[at])
    weights = np.array([surface.whole for surface in surfaces[1:]])

    surfaces = [for_all_visitors(surface, columns, visitors) for surface in surfaces[1:]]
    short, long = (it.plain.mean.sum() for it in posterior.exposures.values())
    of_short = ratio(evidence.rules.kappa * short, evidence.rules.kappa * short + long) if long else 1.0
    objective = Surface(*(of_short * it + (1 - of_short) * other for it, other in zip(*surfaces, strict=True)))
    return ContextModel(
        features=list(table.features),
        design=design,
        draws=(objective.own[..., None] + objective.noise).astype(np.float16),
        level=objective.shared,
        audience=audience_of(examples, columns, surfaces, offers),
        flaws=flaws,
        weights=weights,
        variances=variances,
        offer_weights=offers,
    )


def _pairs(examples: Examples, posterior: Posterior, signal: int) -> Pairs:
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
    keys, pair = np.unique(arm * contexts + rows["context"], return_inverse=True)
    events, exposure = (np.maximum(np.bincount(pair, weight * it, len(keys)), 0) for it in (events, exposure))
    arm, context = np.divmod(keys, max(contexts, 1))
    return Pairs(context, arm, events, exposure).times(np.zeros(1))


def _offsets(posterior: Posterior, signal: int) -> Floats:
    """(arms, periods): a pull's exposure, for the level, for its arm's latest change and for its age."""
    design, (epoch, log_factor, kind) = posterior.design, (it[0, :, None] for it in posterior.present.accepted)
    trend = np.exp(-log_factor * (design.period_epoch < epoch) * (kind <= signal))
    offset = posterior.present.levels[signal].factors[0, :, design.period_epoch].T * trend
    is_zero = posterior.evidence.rules.silence_is_zero
    return np.asarray(offset * posterior.exposures[signal].delay.arrived[0] if is_zero else offset)


def _warm_start(
    previous: ContextModel | None, table: ContextTable, design: FeatureDesign, kinds: list[Pairs], arms: int
) -> tuple[list[Floats], list[Variances]]:
    variances = [Variances.initial(arms, len(design.terms)) for _ in kinds]
    if previous is None:
        return [np.zeros(len(pairs.arm)) for pairs in kinds], variances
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
    return [at_pairs(columns, *pair) for pair in zip(weights, kinds, strict=True)], variances
