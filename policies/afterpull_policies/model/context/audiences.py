"""How much better each arm's visitors were than the average one, by their contexts and their offers."""

import numpy as np

from ...arrays import Floats, Ints, ratio, sums_by
from ...evidence.audience import Audience
from ...evidence.cells import offers_per_step
from ...evidence.contexts import ContextTable
from ...evidence.examples import Examples
from ...evidence.signals import PULL
from .offers import OfferWeights
from .surface import Surface, of_pairs

_AUDIENCE_PULLS = 5.0  # a step with fewer of an arm's pulls than this mostly takes the arm's overall audience
_COMMON_SHARE = 0.05


def audience_of(
    examples: Examples, columns: Floats, surfaces: list[Surface], offers: list[OfferWeights], offsets: Floats | None
) -> Audience:
    """`surfaces`, `offers` and `offsets` have an entry for each signal."""
    table, arms, visitors = examples.table, len(offers[0].mean), examples.visitors()
    pulls, common = examples.rows[examples.rows["kind"] == PULL], _common_offers(table, visitors, arms)
    is_mixed = ~np.isin(table.offer_numbers, table.offer_numbers if common is None else common)
    by_reward = [
        _audience(
            surface,
            columns,
            visitors,
            pulls,
            np.where(is_mixed, table.offered(arms) @ it.mean, np.nan),
            it.variance,
            offset,
        )
        for surface, it, offset in zip(
            surfaces, offers, np.zeros((len(offers), len(visitors))) if offsets is None else offsets, strict=True
        )
    ]
    by_context, by_offer, variance = map(np.array, zip(*by_reward, strict=True))
    return Audience(by_context, by_offer, variance, common)


def _common_offers(table: ContextTable, visitors: Floats, arms: int) -> Ints | None:
    """Once sets of arms are too many to tell apart, only the commonest keep levels of their own."""
    numbers, offer = np.unique(table.offer_numbers, return_inverse=True)
    is_common = sums_by(offer, visitors) >= _COMMON_SHARE * visitors.sum()
    return numbers[is_common] if len(numbers) > offers_per_step(arms) else None


def _audience(
    surface: Surface,
    columns: Floats,
    visitors: Floats,
    pulls: np.ndarray,
    of_offer: Floats,
    offer_variance: Floats,
    offset: Floats,
) -> tuple[Floats, Floats, Floats]:
    """`of_offer` is the logarithm of each request's level by its offer, or NaN if that has levels of its own."""
    shape = int(pulls["step"].max(initial=0)) + 1, surface.own.shape[1]
    by_context = np.exp(
        of_pairs(columns, surface.whole, pulls["context"], pulls["arm"].astype(np.intp)) + offset[pulls["context"]]
    )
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
