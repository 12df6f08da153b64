"""The reward model of `thompson`: it leans on short rewards as far as they have predicted long ones."""

import numpy as np

from ..arrays import Bools, Floats, total
from ..evidence.evidence import Evidence
from ..evidence.periods import NO_SLOT
from .beliefs import Beliefs
from .link import posterior
from .position import slot_effects
from .rates import Rates
from .sample import Sample

_PATIENT_CLICKS = 100  # per arm; after this many and no long reward, half of the draws follow the short reward alone
_CHECKING = 0.5  # costs a steady world about a tenth more regret


def believe(evidence: Evidence, rng: np.random.Generator) -> Beliefs:
    totals = evidence.totals
    if not (totals.short_count.any() or totals.long_count.any()):
        return Beliefs(np.zeros((*totals.pulls.shape, 1)), totals.closed_pulls.copy())
    rates = Rates.of(evidence)
    short = rates.short.present
    draws = posterior(short, rates.long.present, evidence.rules.kappa, rng).objective
    only_short = total(totals.long_count) == 0
    if only_short.any():
        _follow_short(draws, short, only_short, rng)
    observed, slot_draws = np.where(only_short, rates.short.plain.size, rates.projection.exposure), None
    if slots := slot_effects(evidence, rates):
        noise = rng.standard_normal((slots.variance.shape[1], draws.shape[-1]))
        slot_draws = (slots.log_factor[..., None] + np.sqrt(slots.variance)[..., None] * noise)[:, NO_SLOT + 1 :]
    return Beliefs(draws, observed, check_share(rates), slot_draws)


def check_share(rates: Rates) -> Floats:
    """Checking costs in proportion to its share, and a missed change in inverse proportion: hence the square root."""
    events = np.maximum(*(total(rate.counts.events.sum(axis=0, dtype=float)) for rate in (rates.short, rates.long)))
    arms = rates.short.plain.mean.shape[-1]
    share: Floats = _CHECKING * np.sqrt((1 + rates.changes) / (events + arms)) / max(arms - 1, 1)
    return share


def _follow_short(draws: Floats, short: Sample, runs: Bools, rng: np.random.Generator) -> None:
    """While no long reward has ever come, hedging against it fades: none may come, and enough pulls await one."""
    _, arms, count = draws.shape
    clicks = total(short.mean * short.size)
    following = np.arange(count) < count * runs * clicks / (clicks + _PATIENT_CLICKS * arms)
    mean = (short.mean * short.size + 0.5) / (short.size + 1)
    spread = np.sqrt(mean * (1 - mean) / (short.size + 1))
    noise = rng.standard_normal((arms, count))
    most = following.sum(axis=-1).max()
    alone = mean[..., None] + spread[..., None] * noise[:, :most]
    np.copyto(draws[..., :most], alone, where=following[:, None, :most])
