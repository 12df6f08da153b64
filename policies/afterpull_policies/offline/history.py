"""From a log to what it can teach an experiment: a history of its arms, and a sample of its examples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, ratio, sums_by
from ..evidence.arm_sums import MOST_ARMS, ArmSums
from ..evidence.audience import row_of
from ..evidence.candidates import NOT_SHOWN, Shown
from ..evidence.cells import offers_per_step
from ..evidence.contexts import ARM, NO_FEATURES, Request
from ..evidence.entries import ALL_ARMS, offer_of
from ..evidence.evidence import Evidence
from ..evidence.examples import EXAMPLE, IMPORTED_STEP, Examples
from ..evidence.history import History, SignalHistory
from ..evidence.paths import Paths, without_signals
from ..evidence.rules import STEP_SCALE_PER_ARM, Rules
from ..evidence.signals import LONG, PULL, SHORT
from ..inference.candidates import fit_candidates
from ..inference.taught import fit_contexts_afresh
from ..model.exposure import Exposure
from ..model.features.offsets import add_examples
from ..model.imported_examples import ROOM, ImportedSample, with_imported
from ..model.posterior import Posterior
from ..model.regression import Rates, regress
from .environment import Rewards
from .ledger import Batch, Ledger
from .log import Log

_ROWS_AT_ONCE = 25_000
_LAST_TICK = 2**62  # by which every reward is known


class Lesson(NamedTuple):
    history: History
    sample: ImportedSample | None  # if the log has features


class Column(NamedTuple):
    """One signal's, by row."""

    amount: Floats  # scaled to [0, 1], or NaN
    delay: Floats | None  # None if the log does not tell
    since: float | None = None  # earlier rows could not have it


def lesson_of(
    log: Log,
    columns: dict[int, Column],
    rules: Rules,
    end: float,
    *,
    is_catalog: bool,
    has_propensities: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Lesson:
    """`rules` are the experiment's, and `end` is when the log was cut. Times are in the unit of its window.

    The log is fitted as an experiment is, so its seasons, its slots, its audiences and its youngest pulls bias no arm.
    """
    arms = 1 if is_catalog else len(log.arm_names)
    signals = tuple(it._replace(since=columns[at].since if at in columns else None) for at, it in rules.further.items())
    own = replace(rules, unreported=log.unreported, step_scale=STEP_SCALE_PER_ARM * arms, signals=signals)
    ledger, steps = Ledger(own, 1, arms, end=-np.inf, table=True), []
    has_features = bool(log.contexts or log.candidates or is_catalog)
    has_audiences = not is_catalog and (has_features or len(log.subsets) > offers_per_step(arms))
    to_keep, for_audiences = _Sampler(columns, rules), _Sampler(columns, own)
    for first in range(0, len(log), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(log)))
        requests = _requests(log, rows, is_catalog)
        batch = _batch(log, rows, columns, own, np.array([it.offer_number for it in requests]))
        if has_propensities:
            batch = batch._replace(propensities=log.propensity[rows, None])
        steps.append(ledger.record(batch := batch._replace(arms=batch.arms * (not is_catalog))))
        ledger.evidence(_LAST_TICK, batch.time[-1])
        if has_features:
            to_keep.add(rows, batch, IMPORTED_STEP, [Request(it.context, shown=it.shown) for it in requests])
        if has_audiences:
            for_audiences.add(rows, batch, steps[-1], requests)
        if progress:
            progress(len(rows) / len(log))

    posterior = Posterior(ledger.evidence(_LAST_TICK, end))
    if contexts := fit_contexts_afresh(for_audiences.examples, posterior) if has_audiences else None:
        posterior = Posterior(replace(posterior.evidence, audience=contexts.audience))
    sums = ArmSums()
    if log.candidates or is_catalog:
        period = posterior.design.cells.period_at(np.concatenate(steps), (log.time // own.cohort_width).astype(int))
        sums = _arm_sums(log, columns, posterior, period, rules)
    is_dated = {signal: it.delay is not None for signal, it in columns.items()}
    history = history_of(
        posterior, is_dated, rules, by_propensities=has_propensities and not (has_audiences or is_catalog)
    )
    if not has_features:
        return Lesson(history, None)
    sample = ImportedSample(replace(to_keep.examples, arms=sums), None if sums.names else contexts)
    if not sums.names:
        return Lesson(history, sample)
    unstarted = Posterior(replace(Evidence.empty(rules, arms), histories=[history]))
    taught = with_imported(Examples(), unstarted, [sample], None)
    features, _ = fit_candidates(taught.examples, taught.posterior, None)
    return Lesson(history, sample._replace(model=features.model if features else None))


class _Sampler:
    """Keeps a bounded sample of a log's examples, as an experiment with these rules would have been posted them."""

    def __init__(self, columns: dict[int, Column], rules: Rules) -> None:
        self.examples = Examples()
        self._columns, self._rules, self._rng = columns, rules, np.random.default_rng(0)

    def add(self, rows: Ints, batch: Batch, step: Ints | int, requests: list[Request]) -> None:
        pulls = np.zeros(len(rows), EXAMPLE)
        pulls["kind"], pulls["count"], pulls["context"] = PULL, 1, np.arange(len(rows))
        pulls["arm"], pulls["slot"], pulls["time"], pulls["step"] = batch.arms[:, 0], batch.slot, batch.time, step
        pulls["draw"], parts = self._rng.random(len(rows)), [pulls]
        for signal, column in self._columns.items():
            amount = column.amount[rows]
            events = pulls[is_posted := amount > 0 if self._rules.silence_is_zero else ~np.isnan(amount)]
            events["kind"], events["amount"] = signal, amount[is_posted]
            parts.append(events)
        if np.all(step == IMPORTED_STEP):
            self.examples.add(np.concatenate(parts), requests)
        else:  # it is fitted as it is, so it needs its arms' sums too
            add_examples(self.examples, np.concatenate(parts), requests, self._rules, None)
        self.examples.limit(ROOM)


def history_of(
    posterior: Posterior, is_dated: dict[int, bool], rules: Rules, *, by_propensities: bool = False
) -> History:
    """Of the signals in `is_dated`. `rules` are those of the experiment that will read it."""
    history, lacking = {}, rules.names.keys() - is_dated.keys()
    for signal, exposure in posterior.exposures.items():
        if signal not in is_dated or not exposure.has_events.any():
            continue
        rates = _weighted_rates(posterior, exposure) if by_propensities else posterior.present.rates[signal]
        moments, table = exposure.moments, posterior.evidence.table
        mean, timing = np.minimum(rates.mean, 1), table.timing(signal)
        audience = posterior.evidence.audience
        variance = rates.level_variance + (audience.variance_of(signal) if audience else 0)
        pulls = rates.size * moments.dispersion() / (1 + rates.size * mean * variance)
        amount = mean * pulls
        size = ratio(moments.square, moments.amount)
        sums = [np.minimum(ratio(amount, size), pulls) if rules.silence_is_zero else pulls, amount, amount * size]
        # Long delays have been seen only on the older pulls, and the curve says how many that has missed.
        missed = ratio(exposure.delay_of_amounts.curve.transpose(2, 0, 1), _shares(timing.delays.amount))
        by_delay = timing.delay_sums * np.where(timing.delays.amount > 0, missed, 1)
        delay_sums = np.array([_shares(it) * whole for it, whole in zip(by_delay, sums, strict=True)])
        paths = table.paths.get(signal)
        paths = paths and Paths(without_signals(paths.keys, lacking), paths.sums)
        history[signal] = SignalHistory(pulls, timing.bins, delay_sums, is_dated[signal], paths)
    return history


def _weighted_rates(posterior: Posterior, exposure: Exposure) -> Rates:
    """For a log whose policy knew something of the visitors that the log does not tell. Only its propensities show it.

    Within a block, each pull counts in inverse proportion to its propensity, and all together as Kish's effective size.
    """
    design, counts = exposure.design, posterior.fits[exposure.signal].counts
    pulls, weight, squares = map(design.by_block, design.cells.sums)
    sums = design.cells.of(exposure.signal)
    heard = ratio(weight, pulls)
    if not posterior.evidence.rules.silence_is_zero:
        heard = ratio(design.by_block(sums.weight), design.by_block(sums.pulls))
    earned = ratio(design.by_block(sums.weighted_amount), design.by_block(sums.amount))
    size = ratio(weight, squares) * (design.block_epoch >= posterior.present.accepted.epoch[..., None])
    counts = counts._replace(events=counts.events * earned * size, exposure=counts.exposure * heard * size)
    return regress(counts, design.level_priors(counts.traffic)).rates(design.arms)


def _shares(by_delay: Floats) -> Floats:
    return ratio(by_delay, by_delay.sum(axis=0))


def _requests(log: Log, rows: Ints, is_catalog: bool) -> list[Request]:
    position, requests = {name: at for at, name in enumerate(() if is_catalog else log.arm_names)}, []
    offers: dict[int | None, tuple[bytes, int]] = {None: (b"", ALL_ARMS)}
    subsets = [None] * len(rows) if log.subset is None or is_catalog else log.subset[rows].tolist()
    for row, arm, subset in zip(rows.tolist(), log.arm[rows].tolist(), subsets, strict=True):
        if subset is not None and subset not in offers:
            offers[subset] = _offer(log.subsets[subset] or ())
        name, offer, shown = log.arm_names[arm], offers[subset], NOT_SHOWN
        if log.candidates and (logged := log.candidates.offer(row)):
            shown = logged.candidates.shown(logged.candidates.arms.index(name))
            offer = _offer([position[it] for it in logged.candidates.arms if it in position])
        elif log.candidates or is_catalog:
            shown = Shown(name, log.candidates.features[row] if log.candidates else NO_FEATURES)
        requests.append(Request(log.contexts[row] if log.contexts else NO_FEATURES, *offer, shown))
    return requests


def _offer(arms: Sequence[int]) -> tuple[bytes, int]:
    offered = np.array(sorted(arms), ARM).tobytes() if arms else b""
    return offered, offer_of(offered)


def _batch(log: Log, rows: Ints, columns: dict[int, Column], rules: Rules, offer: Ints) -> Batch:
    nothing = Column(np.full(len(log), np.nan), None)

    def of(signal: int) -> tuple[Floats, Floats]:
        amount, delay, _ = columns.get(signal, nothing)
        return amount[rows, None], np.zeros((len(rows), 1)) if delay is None else delay[rows, None]

    (short, short_delay), (long, delay) = of(SHORT), of(LONG)
    further = {terms.name: of(signal) for signal, terms in rules.further.items() if signal in columns}
    posted = Rewards(short, long, delay, short_delay, signals=further).as_posted(rules)
    time, slot = log.time[rows], log.slots[rows].astype(np.int64)
    # These propensities say only that the arms did not take turns.
    return Batch(log.arm[rows, None], 0 * delay + 0.5, posted, time[:, None] + delay, 0 * delay, time, offer, slot)


def _arm_sums(log: Log, columns: dict[int, Column], posterior: Posterior, period: Ints, rules: Rules) -> ArmSums:
    """One span for each arm. Past the limit, those that were shown last are kept."""
    arms, design = len(log.arm_names), posterior.design
    posted, amount, square, expected = np.zeros((4, len(rules.names), arms))
    for signal, (its, *_) in columns.items():
        at, exposure, known = row_of(signal), posterior.exposures[signal], np.nan_to_num(its)
        is_posted = known > 0 if rules.silence_is_zero else ~np.isnan(its)
        posted[at], amount[at], square[at] = (sums_by(log.arm, it, arms) for it in (is_posted, known, known**2))
        arrived = (
            ratio(*(it[0].sum(axis=0) for it in (exposure.by_period, design.pulls))) if rules.silence_is_zero else 1
        )
        level = posterior.present.levels[signal].factors[0, 0, design.period_epoch]
        expected[at] = sums_by(log.arm, (level * arrived)[period], arms)
    last, pulls = np.full(arms, -1), np.bincount(log.arm, minlength=arms).astype(float)
    last[log.arm] = np.arange(len(log))
    kept = np.sort(np.argsort(-last)[: min(np.count_nonzero(pulls), MOST_ARMS // 2)])
    names, sums = [log.arm_names[at] for at in kept.tolist()], (pulls, posted, amount, square, expected)
    return ArmSums(names, np.arange(len(kept)), np.zeros((3, len(kept))), *(it[..., kept] for it in sums))
