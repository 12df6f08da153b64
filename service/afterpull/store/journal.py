"""The sums by period, stored as a table and a journal of what has yet to be added to it.

Cells that the store adds to would number periods × arms × fields, and every refit would read them all. Instead a
commit appends its entries to the journal as one cell, and now and then a worker folds the journal into the table.
"""

import math
import os
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.outcome import scaled
from afterpull_policies.evidence.periods import (
    ALL_ARMS,
    CLUSTERS,
    UNTIMED_STEP,
    Arrivals,
    Blocks,
    Clusters,
    Periods,
    Sums,
    offer_of,
    pull_terms,
    reward_terms,
)

from .archive import pack, unpack
from .experiment import Experiment
from .interface import ABSENT, Cells, Change, Wanted
from .keys import JOURNAL, PERIODS
from .record import NO_SIDE, UNANSWERED, Record

WANTED: Wanted = {PERIODS: None, JOURNAL: None}

_TABLE, _VERSION = "table", "version"
_FIELDS = {
    "sign": "b",  # -1 takes back what an earlier state of the pull added
    "slot": "B",
    "cluster": "B",  # `CLUSTERS` if the pull has no unit
    "step": "H",
    "arm": "H",
    "side": "H",
    "offer": "I",
    "time": "d",
    "weight": "d",
    "short": "d",  # NaN if not posted, as are those below
    "long": "d",
    "occurred": "d",
    "lag": "f",
}
_ENTRY = struct.Struct("<" + "".join(_FIELDS.values()))
_ENTRIES = np.dtype([(name, "<" + code) for name, code in _FIELDS.items()])


def entry(experiment: Experiment, record: Record, sign: int = 1) -> bytes:
    """What a pull, as it now stands, adds to its block."""
    short = long = None
    time, occurred, lag = experiment.age(record.time_ms), math.nan, math.nan
    if (outcome := record.outcome) is not UNANSWERED:
        if outcome.void:
            return b""
        short, long = scaled(outcome, experiment.rules)
        if outcome.long:
            latest = outcome.long[-1]
            occurred, lag = time + latest.occurred, latest.posted - latest.occurred
    is_timed = record.step != UNTIMED_STEP
    return _ENTRY.pack(
        sign,
        record.block_slot,
        record.unit[-1] % CLUSTERS if record.unit else CLUSTERS,
        record.step,
        record.arm,
        record.side,
        _offer(record) if is_timed else ALL_ARMS,
        time,
        1 / record.propensity if is_timed else 1.0,
        math.nan if short is None else short,
        math.nan if long is None else long,
        occurred,
        lag,
    )


def _offer(record: Record) -> int:
    is_restricted = record.roster or record.eligible or record.pinned
    arms = b"%d:%d:%s" % (record.roster, record.pinned, record.eligible) if is_restricted else b""
    return offer_of(arms, record.personalised and not record.pinned)


def append(change: Change, entries: Iterable[bytes]) -> None:
    if joined := b"".join(entries):
        change.put[JOURNAL][os.urandom(8).hex()] = joined


def entry_count(journal: Cells) -> int:
    return sum(map(len, journal.values())) // _ENTRY.size


def read_periods(experiment: Experiment, shards: Sequence[dict[str, Cells]], now_ms: int) -> Periods:
    """The periods of all columns, from the `WANTED` buckets of each shard."""
    tables = (_decode(found[PERIODS].get(_TABLE), len(experiment.columns)) for found in shards)
    periods = next(tables)
    periods.merge(experiment.cohort_of(now_ms))
    for table in tables:
        periods.absorb(table)
    if entries := b"".join(cell for found in shards for cell in found[JOURNAL].values()):
        _add(periods, np.frombuffer(entries, _ENTRIES), experiment)
    return periods


def folding(periods: Periods, found: dict[str, Cells]) -> Change:
    """The change that stores `periods` in place of the table and the journal that were `found`."""
    change = Change(remove={JOURNAL: list(found[JOURNAL])})
    change.expect[PERIODS][_VERSION] = found[PERIODS].get(_VERSION, ABSENT)
    change.put[PERIODS] = {_TABLE: _encode(periods), _VERSION: os.urandom(8).hex().encode()}
    return change


def _add(periods: Periods, entries: np.ndarray, experiment: Experiment) -> None:
    rules, time = experiment.rules, entries["time"]
    step, offer, slot = (entries[name].astype(np.int64) for name in ("step", "offer", "slot"))
    block = periods.locate(Blocks.of(rules, step, time, offer, slot), time)
    _add_to_columns(periods, entries, block, entries["arm"], entries["weight"])
    # Who is held out does not depend on the policy, so the sides of a holdout need no weights.
    sided = entries["side"] != NO_SIDE
    _add_to_columns(periods, entries[sided], block[sided], entries["side"][sided], np.ones(sided.sum()))

    periods.arrivals.short[:] = time[~np.isnan(entries["short"])].max(initial=periods.arrivals.short[0])
    longs = entries[~np.isnan(entries["long"])]
    periods.note_long(np.zeros(len(longs), np.intp), longs["occurred"], longs["lag"], rules)


def _add_to_columns(periods: Periods, entries: np.ndarray, block: Ints, column: Ints, weight: Floats) -> None:
    def add(rows: np.ndarray | slice, terms: dict[str, Floats | float]) -> None:
        signed = {field: amount * entries["sign"][rows] for field, amount in terms.items()}
        periods.add(block[rows], column[rows].astype(np.intp), signed)
        if has_unit.any():
            _add_to_clusters(periods, entries["cluster"][rows], column[rows], signed)

    has_unit = entries["cluster"] < CLUSTERS

    add(slice(None), pull_terms(entries["time"], weight))
    for kind in ("short", "long"):
        posted = ~np.isnan(entries[kind])
        add(posted, reward_terms(kind, entries[kind][posted], weight[posted]))


def _add_to_clusters(periods: Periods, cluster: Ints, column: Ints, terms: dict[str, Floats]) -> None:
    clusters = periods.clusters = periods.clusters or _no_clusters(periods.table.shape[2])
    has_unit = cluster < CLUSTERS
    for field, sums in clusters._asdict().items():
        if field in terms:
            np.add.at(sums[:, 0], (cluster[has_unit], column[has_unit]), terms[field][has_unit])


def _no_clusters(columns: int) -> Clusters:
    return Clusters(*np.zeros((len(Clusters._fields), CLUSTERS, 1, columns)))


def _encode(periods: Periods) -> bytes:
    """With only the cells that hold something: most arms have no pulls in most blocks."""
    table = periods.table[..., 0]
    block, column = np.nonzero(table.any(axis=0))
    arrays = {"keys": periods.keys, "spans": periods.spans, "arrivals": periods.arrivals}
    arrays |= {"cells": np.array([block, column], np.int32), "sums": table[:, block, column]}
    return pack({"merged_at": periods.merged_at}, arrays | ({"clusters": periods.clusters} if periods.clusters else {}))


def _decode(stored: bytes | None, columns: int) -> Periods:
    if stored is None:
        return Periods.empty(1, columns)
    words, arrays = unpack(stored)
    keys, (block, column), clusters = arrays["keys"], arrays["cells"], None
    table = np.zeros((len(Sums._fields), keys.shape[1], columns, 1))
    table[:, block, column, 0] = arrays["sums"]
    if (sums := arrays.get("clusters")) is not None:
        clusters = Clusters(*np.pad(sums, [(0, 0), (0, 0), (0, 0), (0, columns - sums.shape[-1])]))
    return Periods(keys, arrays["spans"], table, Arrivals(*arrays["arrivals"]), words["merged_at"], clusters)
