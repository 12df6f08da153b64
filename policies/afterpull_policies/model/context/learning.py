"""From examples and the rest of the evidence to a context model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, ratio
from ...evidence.audience import Audience
from ...evidence.contexts import ContextTable
from ...evidence.evidence import Evidence
from ...evidence.examples import LONG, PULL, SHORT, Examples
from ..position import slot_factors
from ..rates import Rate, Rates, level_of
from .model import DRAWS, ContextModel
from .regression import Posterior, Variances, regress
from .screening import Cells, choose_terms, flaws_of, scales_of
from .terms import Design

_GROWTH_PER_FIT = 0.05
_FEWEST_NEW, _MOST_NEW = 100, 20_000  # examples between fits
_STEPS, _STEPS_AFRESH = 2, 5
_AUDIENCE_PULLS = 5.0  # a step with fewer of an arm's pulls than this mostly takes the arm's overall audience
_LARGEST_LOG = 4.0


def examples_between_fits(seen: float) -> float:
    return min(max(seen * _GROWTH_PER_FIT, _FEWEST_NEW), _MOST_NEW)


class _Surface(NamedTuple):
    """One kind of reward's log rate, as weights on the design. Per-arm ones have the shape (columns, arms)."""

    shared: Floats
    own: Floats
    noise: Floats  # (columns, arms, DRAWS): of `own`, about each arm's own audience, where its rate is known

    @property
    def whole(self) -> Floats:
        return self.shared[:, None] + self.own


def learn(examples: Examples, evidence: Evidence, previous: ContextModel | None) -> ContextModel:
    """The same examples and evidence always give the same model. `previous` saves steps."""
    arms, table = evidence.totals.pulls.shape[1], examples.table
    rates = Rates.of(replace(evidence, audience=previous.audience.of_arms(np.arange(arms)) if previous else None))
    kinds = [_cells(examples, evidence, rates, kind) for kind in (SHORT, LONG)]
    pulls, visitors = examples.rows[examples.rows["kind"] == PULL], examples.visitors()

    scales, flaws = scales_of(table, visitors), flaws_of(table, pulls["context"], pulls["time"])
    clocks = {flaw.feature for flaw in flaws if flaw.kind == "clock"}
    usable = [at for at, feature in enumerate(table.features) if feature.name not in clocks]
    design = Design(scales, choose_terms(table.values, scales, usable, kinds, arms))
    columns, rng = design.of(table.values), np.random.default_rng(examples.seen)
    guesses, variances = _warm_start(previous, table, design, kinds, arms)
    steps = _STEPS if previous else _STEPS_AFRESH

    fitted, short_variances = regress(columns, design.bounds, kinds[0], 0 * guesses[0], guesses[0], variances[0], steps)
    short = _surface(fitted, rng)
    # Long rewards are expected to favour the arms that short ones favour. The regression learns how far they do.
    guide, level = (_at(columns, it, kinds[1]) for it in (short.own, np.tile(short.shared[:, None], arms)))
    cells = kinds[1]._replace(exposure=kinds[1].exposure * np.exp(level))
    start = guesses[1] - guide - level if previous else guesses[1]
    fitted, long_variances = regress(columns, design.bounds, cells, guide, start, variances[1], steps)
    beyond, slope = _surface(fitted, rng), 1 + fitted.shared[-1]
    long = _Surface(short.shared + beyond.shared, slope * short.own + beyond.own, slope * short.noise + beyond.noise)

    surfaces = [_for_all_visitors(surface, columns, visitors) for surface in (short, long)]
    long_mean, short_mean = rates.long.plain.mean[0], evidence.rules.kappa * rates.short.plain.mean[0]
    of_short = ratio(short_mean.sum(), short_mean.sum() + long_mean.sum()) if long_mean.any() else 1.0
    objective = _Surface(*(of_short * it + (1 - of_short) * other for it, other in zip(*surfaces, strict=True)))
    audiences = [_audience(surface, columns, visitors, pulls) for surface in surfaces]
    return ContextModel(
        features=list(table.features),
        design=design,
        draws=(objective.own[..., None] + objective.noise).astype(np.float16),
        level=objective.shared,
        audience=Audience(*map(np.array, zip(*audiences, strict=True))),
        flaws=flaws,
        weights=np.array([short.whole, long.whole]),
        variances=(short_variances, long_variances),
    )


def _cells(examples: Examples, evidence: Evidence, rates: Rates, kind: int) -> Cells:
    """Events, and the exposure that the other models give each pull for its time, its slot and its age."""
    rate, rows, is_zero = rates.short if kind == SHORT else rates.long, examples.rows, evidence.rules.silence_is_zero
    rows = rows[(rows["kind"] == kind) | ((rows["kind"] == PULL) & is_zero)]
    arm, step, is_reward = rows["arm"].astype(np.intp), rows["step"], rows["kind"] == kind
    period = evidence.over_time()[1].period_at(step, rows["time"], evidence.rules)
    offset, kept = (part[period, arm] for part in _offsets(evidence, rates, rate))
    events = rows["count"] * rows["amount"] * rate.events_per_reward.item()
    exposure = rows["count"] * offset * slot_factors(evidence, rates)[rows["slot"]]
    if is_zero:
        # Pulls are thinned more than rewards. Each stands for those that were dropped, which adds noise.
        stands_for = examples.chance(kind, arm, step) / examples.chance(PULL, arm, step)
        exposure = exposure * stands_for * ~is_reward
        mean = events.sum() / max(exposure.sum(), 1)
        kept = kept / (1 + mean * np.maximum(stands_for - 1, 0))

    contexts = len(examples.table.keys)
    pairs, pair = np.unique(arm * contexts + rows["context"], return_inverse=True)
    events, exposure = (np.maximum(np.bincount(pair, kept * it, len(pairs)), 0) for it in (events, exposure))
    return Cells(
        pairs % max(contexts, 1),
        pairs // max(contexts, 1),
        events,
        exposure * (events.sum() + 0.5) / (exposure.sum() + 1),
    )


def _offsets(evidence: Evidence, rates: Rates, rate: Rate) -> tuple[Floats, Floats]:
    """(periods, arms): a pull's exposure, and how much it still counts after its arm's changes."""
    timeline, pulls = rates.timeline, evidence.over_time()[1].sums.pulls
    trend = np.exp(rates.short.course.trend + (rate.course.trend if rate is rates.long else 0))
    kept = ratio(timeline.by_period(rate.course.counts.exposure), timeline.by_period(rate.counts.exposure) * trend)
    offset = level_of(rate.course.fit, timeline)[0] * trend
    if rate is rates.long and evidence.rules.silence_is_zero:
        offset = offset * ratio(timeline.by_period(rates.projection.block_exposure), timeline.by_period(pulls))
    return offset[:, 0], np.minimum(kept[:, 0], 1)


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


def _surface(posterior: Posterior, rng: np.random.Generator) -> _Surface:
    """Without the constants: an arm's overall rate is the business of the other models."""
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


def _audience(surface: _Surface, columns: Floats, visitors: Floats, pulls: np.ndarray) -> tuple[Floats, Floats]:
    arms, steps, arm = surface.own.shape[1], int(pulls["step"].max(initial=0)) + 1, pulls["arm"].astype(np.intp)
    factor, place = (
        np.exp(_of_pairs(columns, surface.whole, pulls["context"], arm)),
        pulls["step"].astype(np.intp) * arms + arm,
    )
    sums, counts = (np.bincount(place, it, steps * arms).reshape(steps, arms) for it in (factor, np.ones(len(arm))))
    overall = (sums.sum(axis=0) + 1) / (counts.sum(axis=0) + 1)
    by_step = (sums + _AUDIENCE_PULLS * overall) / (counts + _AUDIENCE_PULLS)
    everyone = np.tensordot(visitors @ columns / max(visitors.sum(), 1), surface.noise, 1)
    # Before the first example there was no context, so every arm's audience was the average one.
    return np.where(counts.sum(axis=1, keepdims=True).cumsum(axis=0) > 0, by_step, 1), everyone.var(axis=-1)
