"""Fitting the weights of contexts and offers to the examples, given what the exact sums say of all else."""

from dataclasses import replace

import numpy as np

from ...arrays import Floats, ratio
from ...evidence.audience import row_of
from ...evidence.contexts import ContextTable
from ...evidence.evidence import Evidence
from ...evidence.examples import Examples
from ...evidence.signals import LONG, PULL, SHORT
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


def learn(
    examples: Examples, evidence: Evidence, previous: ContextModel | None, offsets: Floats | None = None
) -> ContextModel:
    """The same examples and evidence always give the same model. `previous` saves steps.

    `offsets` (signals, requests) are the logarithms of what the features of the arms that were shown explain.
    """
    arms, table = evidence.totals.pulls.shape[1], examples.table.of_side("visitor")
    posterior = Posterior(replace(evidence, audience=previous.audience.of_arms(np.arange(arms)) if previous else None))
    kinds = [pairs_of(examples, posterior, signal) for signal in evidence.rules.names]
    if offsets is not None:
        kinds = [pairs.times(offset[pairs.context]) for pairs, offset in zip(kinds, offsets, strict=True)]
    pulls, visitors, offered = examples.rows[examples.rows["kind"] == PULL], examples.visitors(), table.offered(arms)

    scales, flaws = scales_of(table, visitors), flaws_of(table, pulls["context"], pulls["time"])
    clocks = {flaw.feature for flaw in flaws if flaw.kind == "clock"}
    usable = [at for at, feature in enumerate(table.features) if feature.name not in clocks]
    design = FeatureDesign(scales, choose_terms(table.values, scales, usable, kinds, arms))
    columns, rng = design.of(table.values), np.random.default_rng(examples.seen)
    guesses, variances = _warm_start(previous, table, design, kinds, arms)
    offers = [it.padded(arms) for it in previous.offer_weights] if previous else []
    known, offers = len(offers), offers + [OfferWeights.initial(arms)] * (len(kinds) - len(offers))

    found: dict[int, Surface] = {}
    for signal in posterior.funnel.order:
        # A signal is expected to favour the arms that its index favours. The regression learns how far it does.
        at, index = row_of(signal), posterior.funnel.index(signal)[0].tolist()
        earlier = Surface.weighed(list(found.values()), index) if found else Surface.zeros(design.width, arms)
        pairs, steps = kinds[at], _STEPS if at < known else _STEPS_AFRESH
        guide = at_pairs(columns, earlier.own, pairs)
        level = (columns @ earlier.shared)[pairs.context].clip(-LARGEST_LOG, LARGEST_LOG)
        offset = level + (offered @ offers[at].mean)[pairs.context]
        start = guesses[at] - guide - level if at < known else guesses[at]
        fitted, variances[at] = regress(columns, design.bounds, pairs.times(offset), guide, start, variances[at], steps)
        found[signal] = earlier.followed(slope=1 + fitted.shared[-1], beyond=surface_of(fitted, rng))
        offers[at] = weigh_offers(offered, pairs.times(at_pairs(columns, found[signal].whole, pairs)), offers[at])

    own = examples.own  # an arm's overall worth is that for the experiment's visitors, whoever a log's were
    surfaces = {signal: for_all_visitors(found[signal], columns, own.visitors()) for signal in evidence.rules.names}
    gains, costs = _of_objective(posterior, surfaces)
    return ContextModel(
        features=list(table.features),
        design=design,
        draws=(gains.own[..., None] + gains.noise).astype(np.float16),
        level=gains.shared,
        audience=audience_of(own, columns, list(surfaces.values()), offers, offsets),
        flaws=flaws,
        costs=None if costs is None else costs.whole - gains.shared[:, None],
        weights=np.array([found[signal].whole for signal in surfaces]),
        variances=variances,
        offer_weights=offers,
    )


def _of_objective(posterior: Posterior, surfaces: dict[int, Surface]) -> tuple[Surface, Surface | None]:
    """Its gains and its costs. Each signal counts as much as it adds to them."""
    weights = posterior.evidence.rules.objective
    sizes = np.array([weights.get(signal, 0) * it.plain.mean.sum() for signal, it in posterior.exposures.items()])
    if not sizes[row_of(LONG)]:  # until it comes, its index stands for it
        sizes[row_of(LONG)] = sizes.clip(0).sum() or 1
    gains, costs = (
        Surface.weighed(list(surfaces.values()), ratio(it, it.sum()).tolist())
        for it in (sizes.clip(0), -sizes.clip(max=0))
    )
    return gains, costs if (sizes < 0).any() else None


def pairs_of(examples: Examples, posterior: Posterior, signal: int) -> Pairs:
    """Events, and the exposure that the posterior gives each pull for its time, its slot and its age."""
    rules, rows = posterior.evidence.rules, examples.rows
    rows = rows[(rows["kind"] == signal) | ((rows["kind"] == PULL) & rules.silence_is_zero)]
    rows = rows[rows["time"] >= rules.since(signal)]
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
    moved = posterior.moved(signal)[0, [[row_of(it or SHORT)] for it in kind[:, 0].tolist()]]
    trend = 1 + moved * np.expm1(-log_factor) * (design.period_epoch < epoch)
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
            for now, before in zip(variances, previous.variances, strict=False):
                now.shared[new], now.own[: len(before.own), new] = before.shared[old], before.own[:, old]
    columns = previous.design_in(table)
    weights = np.pad(previous.weights, [(0, 0), (0, 0), (0, arms - previous.weights.shape[-1])], mode="mean")
    weights = np.pad(weights, [(0, len(kinds) - len(weights)), (0, 0), (0, 0)])
    return [at_pairs(columns, *pair) for pair in zip(weights, kinds, strict=True)], variances
