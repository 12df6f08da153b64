"""A head start from imported logs: a robust mixture prior (Schmidli and others, Biometrics, 2014).

The *cold* posterior knows only the experiment's own pulls. The *warm* one is the same model, with each log as one more
period before them. The policy draws from the warm one with the probability that the logs still hold, which the
experiment's own rewards keep revising.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import expit, gammaln

from ..arrays import TINY, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.history import History, SignalHistory, time_of_history
from ..evidence.paths import Paths
from ..evidence.signals import LONG, PULL, pulls_of
from ..evidence.table import Table
from ..evidence.timing import Timing
from .beliefs import Beliefs
from .exposure import Exposure
from .posterior import DRAWS, Posterior
from .regression import regress

# A prior: the logs hold, or only the long reward has changed, or everything has. While no reward can tell, a trust
# of w leaves 1 − w of an even split's regret if they hold, and up to 1 + w of it if they do not.
_HOLDS, _LONG_CHANGED, _ALL_CHANGED = 0.55, 0.05, 0.4
DRIFT = 0.05  # how far each arm's rate has moved even if they hold, so that no number of rows can outweigh the present
_MOST_SPREAD = 1.0  # between the arms' rates, which is taken to be as it was even if they do not
_PRECISE_EVENTS = 25.0  # arms that have more count alike in that spread
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class WarmStart:
    def __init__(self, cold: Posterior) -> None:
        self.posterior = Posterior(_after_histories(cold))

    @property
    def trust(self) -> Floats:
        """(runs, 1): the probability that the logs hold."""
        return trust_from({signal: self._agreement(signal) for signal in self.posterior.fits})

    def beliefs(self, cold: Beliefs, rng: np.random.Generator, count: int = DRAWS) -> Beliefs:
        warm = self.posterior.beliefs(rng, count)
        if warm.events is None:
            return cold
        if cold.events is None:  # all that it knows is that any arm is as likely as any other to be the best
            shuffled = rng.random(warm.own_draws.shape).argsort(axis=1)
            gains, costs = (
                None if it is None else np.take_along_axis(it, shuffled, axis=1) for it in (warm.own_draws, warm.costs)
            )
            assert gains is not None
            cold = replace(warm, own_draws=gains, costs=costs)
        # These spots lie evenly however few of them are taken, as a context's draws are.
        is_warm = (np.arange(count) * _GOLDEN_RATIO + rng.random()) % 1 < self.trust[..., None]

        def mixed(of_warm: Floats | None, of_cold: Floats | None) -> Floats | None:
            return of_warm if of_warm is None or of_cold is None else np.where(is_warm, of_warm, of_cold)

        return replace(
            warm,
            own_draws=np.where(is_warm, warm.own_draws, cold.own_draws),
            audience_errors=mixed(warm.audience_errors, cold.audience_errors),
            costs=mixed(warm.costs, cold.costs),
        )

    def _agreement(self, signal: int) -> Floats:
        design, counts = self.posterior.design, self.posterior.fits[signal].counts
        is_old = np.isin(range(design.blocks), design.cell_block[design.cells.period_steps[design.cells.period] < 0])
        sides = []
        for blocks in (is_old, ~is_old):
            part = counts._replace(events=counts.events * blocks, exposure=counts.exposure * blocks)
            level = regress(part, design.level_priors(counts.traffic)).level
            sides += [part.events.sum(axis=-1), (part.exposure * level).sum(axis=-1)]
        return agreement(*sides)


def warmed(posterior: Posterior, beliefs: Beliefs, rng: np.random.Generator, count: int = DRAWS) -> Beliefs:
    """The posterior's own `beliefs`, with the head start of any imported logs."""
    return WarmStart(posterior).beliefs(beliefs, rng, count) if posterior.evidence.histories else beliefs


def trust_from(agreements: Mapping[int, Floats]) -> Floats:
    earlier = np.sum([it for signal, it in agreements.items() if signal != LONG], axis=0)
    changed = np.logaddexp(np.log(_LONG_CHANGED), np.log(_ALL_CHANGED) - earlier)
    return np.asarray(expit(np.log(_HOLDS) + agreements[LONG] - changed))


def agreement(old_events: Floats, old_exposure: Floats, events: Floats, exposure: Floats) -> Floats:
    """(runs, 1): the log Bayes factor for the arms' old rates against unrelated ones, up to a factor that all share."""
    rates = ratio(old_events, old_exposure)
    due = old_exposure * ratio(total(old_events), total(old_exposure))
    weight = np.minimum(due, _PRECISE_EVENTS)
    usual = ratio(total(weight * rates), total(weight))
    variance = ratio(total(weight * (ratio(rates, usual) - 1) ** 2) - total(ratio(weight, due)), total(weight))
    shape = 1 / variance.clip(DRIFT**2, _MOST_SPREAD**2)
    effect = (shape + old_events) / (shape + old_exposure * usual)
    return _log_likelihood(events, exposure * effect, shape + old_events) - _log_likelihood(events, exposure, shape)


def _log_likelihood(events: Floats, exposure: Floats, shape: Floats) -> Floats:
    """Negative binomial, at the likeliest level."""
    due = exposure * ratio(total(events), total(exposure))
    for _ in range(5):
        weight = shape / (shape + due)
        due = due * ratio(total(weight * events), total(weight * due))
    of_due = events * np.log((due + TINY) / (shape + due)) - shape * np.log1p(due / shape)
    return total(gammaln(shape + events) - gammaln(shape) + of_due)


def _after_histories(cold: Posterior) -> Evidence:
    evidence, rules = cold.evidence, cold.evidence.rules
    table = evidence.table
    own_pulls = {pulls_of(it): exposure.design.cells.pull_sums for it, exposure in cold.exposures.items()}
    clusters = {
        pulls_of(it): table.clusters[PULL] for it in rules.names if PULL in table.clusters and rules.since(it) < 0
    }
    cells = replace(table.cells, event_sums=table.cells.event_sums | own_pulls)
    table = replace(table, cells=cells, clusters=table.clusters | clusters)
    shares = {signal: _share_after_drift(evidence, signal) for signal in rules.names}
    for history in reversed(evidence.histories):
        dated = {signal: _dated(it, cold.exposures[signal], evidence) for signal, it in history.items()}
        table = _after_history(table, {it: _scaled(dated[it], shares[it]) for it in dated}, time_of_history(rules))
    unimported = frozenset(it for it in rules.names if not all(it in history for history in evidence.histories))
    return replace(evidence, rules=replace(rules, unimported=unimported), loaded_table=table, histories=())


def _share_after_drift(evidence: Evidence, signal: int) -> Floats:
    """(runs, arms): of the logs' evidence."""
    sums = [history[signal].delay_sums.sum(axis=1) for history in evidence.histories if signal in history]
    _, amount, square = np.sum([np.zeros((3, *evidence.table.shape)), *sums], axis=0)
    return np.asarray(1 / (1 + DRIFT**2 * ratio(amount**2, square)))


def _scaled(history: SignalHistory, share: Floats) -> SignalHistory:
    delay_sums, paths = history.delay_sums * share, history.paths
    if paths:
        kept = ratio(*(it[1].sum(axis=(0, 2)) for it in (delay_sums, history.delay_sums)))
        paths = Paths(paths.keys, paths.sums * kept)
    return history._replace(pulls=history.pulls * share, delay_sums=delay_sums, paths=paths)


def _dated(history: SignalHistory, own: Exposure, evidence: Evidence) -> SignalHistory:
    """A log without delays is given those that the experiment has seen, so that it teaches none."""
    if history.is_dated:
        return history
    curves = np.array([own.delay.curve, *[own.delay_of_amounts.curve] * 2]).transpose(0, 3, 1, 2)
    if_unseen = (curves.sum(axis=1, keepdims=True) < 0.5) * 1.0  # then as late as can be: no own pull has missed one
    shares = np.hstack([curves, if_unseen])
    bins = np.r_[evidence.table.timing(own.signal).bins, evidence.rules.delay_bin(evidence.rules.window)]
    return history._replace(bins=bins, delay_sums=shares * history.delay_sums.sum(axis=1, keepdims=True))


def _after_history(table: Table, history: History, time: float) -> Table:
    sums: dict[int, Floats] = {}
    timings, paths = dict(table.timings), dict(table.paths)
    for signal, its in history.items():
        posted, amount, _ = its.delay_sums.sum(axis=1).mT
        sums |= {signal: np.array([posted, amount, posted, amount]), pulls_of(signal): np.array([its.pulls.T] * 3)}
        timings[signal] = _with_delays(table.timing(signal), its)
        if its.paths:
            paths[signal] = Paths.empty(table.shape[0])
            for part in filter(None, (its.paths, table.paths.get(signal))):
                paths[signal].absorb(part)
    pulls = np.max([it.pulls.T for it in history.values()], axis=0)
    return replace(table, cells=table.cells.after_history(time, pulls, sums), timings=timings, paths=paths)


def _with_delays(own: Timing, history: SignalHistory) -> Timing:
    """How events are posted is known only of the experiment's own, so the uploads keep their share."""
    timing = replace(own, delay_sums=own.delay_sums.copy())
    position = timing.locate(history.bins)
    np.add.at(timing.delay_sums.swapaxes(0, 1), position, history.delay_sums.swapaxes(0, 1))
    timing.uploads = own.uploads * ratio(*(it.delays.pulls.sum(axis=(0, 2)) for it in (timing, own)))[:, None]
    return timing
