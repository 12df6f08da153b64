"""The sums by period, stored as a table and a journal of what has yet to be added to it.

Cells that the store adds to would number periods × arms × fields, and every refit would read them all. Instead a
commit appends its entries to the journal as one cell, and now and then a worker folds the journal into the table.
"""

import math
import os
import struct
from collections.abc import Iterable
from io import BytesIO

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.outcome import scaled
from afterpull_policies.evidence.periods import (
    ALL_ARMS,
    NO_SLOT,
    UNTIMED_STEP,
    Arrivals,
    Blocks,
    Periods,
    Sums,
    offer_of,
    pull_terms,
    reward_terms,
)

from .experiment import Experiment
from .keys import JOURNAL, PERIODS
from .record import NO_SIDE, UNANSWERED, Record
from .store import ABSENT, Cells, Change, Wanted

WANTED: Wanted = {PERIODS: None, JOURNAL: None}

_TABLE, _VERSION = "table", "version"
_FIELDS = {
    "sign": "b",  # -1 takes back what an earlier state of the pull added
    "slot": "B",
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
        record.slate[0] + 1 if record.slate else NO_SLOT,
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
    if record.roster or record.eligible or record.pinned:
        return offer_of(b"%d:%d:%s" % (record.roster, record.pinned, record.eligible))
    return ALL_ARMS


def append(change: Change, entries: Iterable[bytes]) -> None:
    if joined := b"".join(entries):
        change.put[JOURNAL][os.urandom(8).hex()] = joined


def entry_count(journal: Cells) -> int:
    return sum(map(len, journal.values())) // _ENTRY.size


def read_periods(experiment: Experiment, found: dict[str, Cells], now_ms: int) -> Periods:
    """The periods of all columns, from the `WANTED` buckets."""
    periods = _decode(found[PERIODS].get(_TABLE), len(experiment.columns))
    periods.merge(experiment.cohort_of(now_ms))
    if found[JOURNAL]:
        _add(periods, np.frombuffer(b"".join(found[JOURNAL].values()), _ENTRIES), experiment)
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

    add(slice(None), pull_terms(entries["time"], weight))
    for kind in ("short", "long"):
        posted = ~np.isnan(entries[kind])
        add(posted, reward_terms(kind, entries[kind][posted], weight[posted]))


def _encode(periods: Periods) -> bytes:
    """Numpy's .npz, with only the cells that hold something: most arms have no pulls in most blocks."""
    table = periods.table[..., 0]
    block, column = np.nonzero(table.any(axis=0))
    sums = dict(zip(Sums._fields, table[:, block, column], strict=True))
    np.savez(
        file := BytesIO(),
        keys=periods.keys,
        spans=periods.spans,
        arrivals=np.array(periods.arrivals),
        merged_at=periods.merged_at,
        cells=np.array([block, column], np.int32),
        **sums,
    )
    return file.getvalue()


def _decode(stored: bytes | None, columns: int) -> Periods:
    if stored is None:
        return Periods.empty(1, columns)
    with np.load(BytesIO(stored)) as arrays:
        keys, (block, column) = arrays["keys"], arrays["cells"]
        table = np.zeros((len(Sums._fields), keys.shape[1], columns, 1))
        table[:, block, column, 0] = [arrays[field] for field in Sums._fields]
        return Periods(keys, arrays["spans"], table, Arrivals(*arrays["arrivals"]), int(arrays["merged_at"]))
