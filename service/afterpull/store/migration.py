"""Turning the evidence that formats 1 and 2 stored into the table. Totals carry over, and no record is rewritten.

Neither format kept the delays of short rewards, which are taken as 0, nor what a refunded order had come to.
"""

from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Floats, Ints, ratio
from afterpull_policies.evidence.entries import ALL_ARMS, CLUSTERS, NO_SLOT, UNTIMED_STEP
from afterpull_policies.evidence.signals import LONG, PULL, REWARDS, SHORT, excess_of
from afterpull_policies.evidence.table import Table
from afterpull_policies.evidence.timing import Timing, Watermarks
from afterpull_policies.evidence.totals import Totals

from . import format1, journal
from .archive import unpack
from .experiment import Experiment
from .interface import Cells, Change, Wanted
from .keys import JOURNAL, TABLE, TOTALS
from .sums import SumTable, TotalsTable

_DELAYS, _PERIODS, _OLD_JOURNAL = "delays", "periods", "journal"
_OLD_BUCKETS = [_DELAYS, _PERIODS, _OLD_JOURNAL, format1.TIMELINE]
WANTED: Wanted = dict.fromkeys([TOTALS, TABLE, *_OLD_BUCKETS])

_OLD_BINS, _OLD_BINS_PER_DOUBLING = 64, 3
_DELAY_FIELDS = ("posted_count", "posted_sum", "occurred_count", "occurred_sum")
_UPLOAD_FIELDS = ("long_uploaded", "upload_lag")
_LEAST_ARRIVED = 1e-6  # so that an arm's rewards always have some pulls to be spread over
_OLD_ENTRIES = np.dtype(
    [
        *[("sign", "i1"), ("slot", "u1"), ("cluster", "u1"), ("step", "<u2"), ("arm", "<u2"), ("side", "<u2")],
        *[("offer", "<u4"), *((it, "<f8") for it in ("time", "weight", "short", "long", "occurred")), ("lag", "<f4")],
    ]
)


class _Sums(NamedTuple):
    """As format 2 had them, with an entry for each of some rows."""

    pulls: Floats
    time: Floats
    short_count: Floats
    short_sum: Floats
    long_count: Floats
    long_sum: Floats
    weight: Floats
    weight_squares: Floats
    short_weight: Floats
    short_weighted: Floats
    long_weight: Floats
    long_weighted: Floats


def migrating(experiment: Experiment, found: dict[str, Cells], now_ms: int) -> Change:
    if found[TABLE] or not (found[TOTALS] and (experiment.evidence_format == 1 or any(map(found.get, _OLD_BUCKETS)))):
        return Change()
    columns, now = len(experiment.columns), experiment.age(now_ms)
    table, totals = Table.empty(1, columns), TotalsTable(columns, found[TOTALS]).of(np.arange(columns))
    table.timings = {signal: Timing.empty(1, columns) for signal in REWARDS}
    delays = SumTable(_DELAY_FIELDS, (columns, _OLD_BINS), found[_DELAYS])
    if experiment.evidence_format == 1:
        _from_format1(table, experiment, found, totals, delays, now)
    else:
        _from_format2(table, experiment, found)
        table.refunds_since = now
    _add_delays(table, experiment, totals, delays)
    _add_excess(table, totals)
    table.timings[LONG].uploads[:, 0] = SumTable(_UPLOAD_FIELDS, (columns,), found[TOTALS]).values
    change = journal.folding(table, {TABLE: {}, JOURNAL: {}})
    change.drop += _OLD_BUCKETS
    return change


def _from_format1(
    table: Table, experiment: Experiment, found: dict[str, Cells], totals: Totals, delays: SumTable, now: float
) -> None:
    """It knew when each arm was pulled, but not which of those pulls earned its rewards.

    So its pulls all go into one step, and each arm's rewards are spread over them by the delay curve.
    """
    served_time = SumTable(["served_time"], totals.served.shape[1:], found[TOTALS]).values.sum()
    spells = format1.spells(found[format1.TIMELINE], totals.served[0], float(served_time), now)
    posted, sums, occurred, amounts = delays.values
    # Amounts were kept by when they were posted. That is when they occurred, unless the counts say otherwise.
    spread = occurred * ratio(sums.sum(axis=1, keepdims=True), occurred.sum(axis=1, keepdims=True))
    amounts[:] = np.where((posted == occurred).all(axis=1, keepdims=True), sums, spread)

    by_age = posted.sum(axis=0).cumsum()[_old_edges(experiment)[:-1].searchsorted(now - spells.mean_times)]
    arrived = np.maximum(by_age, _LEAST_ARRIVED)[:, None]
    of_pulls, of_longs = (ratio(it, it.sum(axis=0)) for it in (spells.pulls, spells.pulls * arrived))
    pulls = of_pulls * totals.pulls
    rewards = (
        of_pulls * totals.short_count,
        of_pulls * totals.short_sum,
        of_longs * totals.long_count,
        of_longs * totals.long_sum,
    )
    sums = np.array([pulls, pulls * spells.mean_times[:, None], *rewards, pulls, pulls, *rewards])
    spell, column = np.nonzero(spells.pulls)
    time = spells.mean_times[spell]
    keys = np.broadcast_arrays(UNTIMED_STEP, time // experiment.rules.cohort_width, ALL_ARMS, NO_SLOT, column)
    table.merge(now, experiment.rules)
    _add_rows(table, np.array(keys, np.int64), np.array([time, time]), _Sums(*sums[:, spell, column]))
    for timing in table.timings.values():
        timing.watermarks.prompt[:] = now


def _from_format2(table: Table, experiment: Experiment, found: dict[str, Cells]) -> None:
    short, long = table.timings[SHORT], table.timings[LONG]
    clusters = np.zeros((5, CLUSTERS + 1, *table.shape))
    if stored := found[_PERIODS].get("table"):
        words, arrays = unpack(stored)
        (block, column), table.cells.merged_at = arrays["cells"], words["merged_at"]
        step, cohort, offer, slot = arrays["keys"][:, block]
        offer = np.where(np.isin(column, experiment.arm_columns), offer, ALL_ARMS)  # as `journal.with_sides`
        _add_rows(
            table, np.array([step, cohort, offer, slot, column]), arrays["spans"][:, block], _Sums(*arrays["sums"])
        )
        short.watermarks.prompt[:], long.watermarks = arrays["arrivals"][0], Watermarks(*arrays["arrivals"][1:])
        if "clusters" in arrays:
            clusters[:, :CLUSTERS, :, : arrays["clusters"].shape[-1]] = arrays["clusters"]

    entries = journal.with_sides(np.frombuffer(b"".join(found[_OLD_JOURNAL].values()), _OLD_ENTRIES))
    pulls, lag = journal.pulls_in(entries), entries["lag"]
    rewards = np.array(
        [it for name in REWARDS.values() for it in (~np.isnan(entries[name]), np.nan_to_num(entries[name]))]
    )
    terms = [np.ones(len(entries)), pulls.time, *rewards, pulls.weight, pulls.weight**2, *rewards * pulls.weight]
    sums = _Sums(*entries["sign"] * np.array(terms))
    keys = pulls.step, pulls.time // experiment.rules.cohort_width, pulls.offer, pulls.slot, pulls.arm
    _add_rows(table, np.array(keys, np.int64), np.array([pulls.time, pulls.time]), sums)
    for field, term in zip(
        clusters, (sums.pulls, sums.short_count, sums.short_sum, sums.long_count, sums.long_sum), strict=True
    ):
        np.add.at(field[:, 0], (entries["cluster"], pulls.arm), term)
    if clusters[:, :CLUSTERS].any():
        of_pulls, of_short, of_long = np.split(clusters[:, :CLUSTERS], [1, 3])
        table.clusters = {PULL: of_pulls.repeat(2, axis=0), SHORT: of_short, LONG: of_long}

    is_prompt, is_uploaded = lag <= experiment.rules.prompt_lag, lag > experiment.rules.prompt_lag
    for mark, times in (
        (short.watermarks.prompt, pulls.time[rewards[0] > 0]),
        (long.watermarks.prompt, entries["occurred"][is_prompt]),
        (long.watermarks.uploaded, entries["occurred"][is_uploaded]),
        (long.watermarks.upload_time, (entries["occurred"] + lag)[is_uploaded]),
    ):
        mark[:] = times.max(initial=mark[0])


def _add_rows(table: Table, keys: Ints, spans: Floats, sums: _Sums) -> None:
    """`keys` has each row's step, cohort, offer, slot and column, and `spans` the times of its first and last pull."""
    cells = table.cells
    period, cell = cells.locate(*keys)
    cells.widen(period, spans[0], spans[1], sums.time)
    for into, terms in (
        (cells.pull_sums, (sums.pulls, sums.weight, sums.weight_squares)),
        (cells.writable(SHORT), (sums.short_count, sums.short_sum, sums.short_weight, sums.short_weighted)),
        (cells.writable(LONG), (sums.long_count, sums.long_sum, sums.long_weight, sums.long_weighted)),
    ):
        np.add.at(into[..., 0].T, cell, np.transpose(terms))


def _add_delays(table: Table, experiment: Experiment, totals: Totals, delays: SumTable) -> None:
    """Each old bin's rewards are spread evenly over the new bins that it covers."""
    table.timings[SHORT].delay_sums[:, 0] = totals.short_count, totals.short_sum, totals.short_squares
    old = np.r_[0, np.minimum(_old_edges(experiment), experiment.rules.window)]
    passed = np.clip(ratio(experiment.rules.delay_edges[:, None] - old[:-1], np.diff(old)), 0, 1)
    counts, amounts = (np.diff(passed, axis=0, prepend=0) @ delays[it].T for it in _DELAY_FIELDS[2:])
    counts[0] += totals.long_count[0] - counts.sum(axis=0)  # zeros had no delay where silence is 0
    sums = np.array([counts, amounts, amounts * ratio(totals.long_squares, amounts.sum(axis=0))])
    timing, used = table.timings[LONG], np.flatnonzero(sums.any(axis=(0, 2)))
    position = timing.locate(used)
    timing.delay_sums[:, position, 0] = sums[:, used]


def _add_excess(table: Table, totals: Totals) -> None:
    """What the cap cut off was kept only for each arm. It is spread as the rewards are, as if all were alike."""
    if totals.long_capped.any():
        share, kind = ratio(totals.long_excess, totals.long_sum).T[table.cells.arm], excess_of(LONG)
        table.cells.writable(kind)[1] = table.cells.of(LONG).amount * share
        square = totals.long_excess * (ratio(totals.long_excess, totals.long_capped) + 2)
        table.timings[kind] = Timing.empty(*table.shape)
        table.timings[kind].delay_sums[:, 0] = totals.long_capped, totals.long_excess, square


def _old_edges(experiment: Experiment) -> Floats:
    longest: float = (experiment.model_extra or {})["longest_delay"]
    return np.asarray(longest * 2.0 ** (np.arange(1 - _OLD_BINS, 1) / _OLD_BINS_PER_DOUBLING))
