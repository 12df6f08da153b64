"""The table of evidence, stored as one cell and a journal of what has yet to be added to it.

Cells that the store adds to would number periods × arms × fields, and every refit would read them all. Instead a
commit appends its entries to the journal as one cell, and now and then a worker folds the journal into the table.
"""

import os
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from afterpull_policies.evidence.contribution import THE_PULL, Event, events_of, pull_events
from afterpull_policies.evidence.entries import ALL_ARMS, CLUSTERS, UNTIMED_STEP, Events, Pulls, offer_of
from afterpull_policies.evidence.paths import NO_PATH
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.signals import counts_pulls
from afterpull_policies.evidence.table import Table

from .experiment import Experiment
from .interface import ABSENT, Cells, Change, Wanted
from .keys import JOURNAL, TABLE, TABLE_SUMS, TABLE_VERSION
from .record import NO_SIDE, Record
from .table import decode_table, encode_table

WANTED: Wanted = {TABLE: None, JOURNAL: None}

_FIELDS = {
    "slot": "B",
    "cluster": "B",
    "step": "H",
    "arm": "H",
    "side": "H",
    "offer": "I",
    "time": "d",
    "weight": "d",
    # Those of an `Event`. The sums are negated to take back what an earlier state of the pull added.
    "kind": "B",
    "pulls": "f",
    "amount": "d",
    "square": "d",
    "delay": "d",
    "lag": "f",
    "path": "I",
}
_ENTRY = struct.Struct("<" + "".join(_FIELDS.values()))
_ENTRIES = np.dtype([(name, "<" + code) for name, code in _FIELDS.items()])


def new_pull(experiment: Experiment, record: Record) -> bytes:
    if not record.signals:
        return _entry(experiment, record, THE_PULL)
    return b"".join([_entry(experiment, record, event) for event in pull_events(experiment.rules, record.signals)])


def difference(experiment: Experiment, before: Record, after: Record) -> list[bytes]:
    old, new = (events_of(it.outcome, experiment.rules, it.signals) for it in (before, after))
    for event in set(old) & set(new):
        while event in old and event in new:
            old.remove(event)
            new.remove(event)
    taken_back = [it._replace(pulls=-it.pulls, amount=-it.amount, square=-it.square) for it in old]
    return [_entry(experiment, after, event) for event in (*taken_back, *new)]


def _entry(experiment: Experiment, record: Record, event: Event) -> bytes:
    is_compared = record.step != UNTIMED_STEP and not record.name  # a catalogue's arms share one column
    return _ENTRY.pack(
        record.stratum_slot,
        record.unit[-1] % CLUSTERS if record.unit else CLUSTERS,
        record.step,
        record.arm,
        record.side,
        offer_number(record) if is_compared else ALL_ARMS,
        experiment.age(record.time_ms),
        1 / record.propensity if is_compared else 1.0,
        *event,
    )


def offer_number(record: Record) -> int:
    return offer_of(offered_arms(record), record.personalised and not record.pinned)


def offered_arms(record: Record) -> bytes:
    """Names the set that its arm was chosen from. Empty for all the arms that the experiment began with."""
    is_restricted = record.roster or record.eligible or record.pinned
    return b"%d:%d:%s" % (record.roster, record.pinned, record.eligible) if is_restricted else b""


def append(change: Change, entries: Iterable[bytes]) -> None:
    if joined := b"".join(entries):
        change.put[JOURNAL][os.urandom(8).hex()] = joined


def entry_count(journal: Cells) -> int:
    return sum(map(len, journal.values())) // _ENTRY.size


def read_table(experiment: Experiment, shards: Sequence[dict[str, Cells]], now_ms: int) -> Table:
    """Of all columns, from the `WANTED` buckets of each shard."""
    tables = []
    for found in shards:
        table = decode_table(found[TABLE].get(TABLE_SUMS), len(experiment.columns))
        table.merge(experiment.age(now_ms), experiment.rules)
        _add(table, np.frombuffer(b"".join(found[JOURNAL].values()), _ENTRIES), experiment.rules)
        tables.append(table)
        if len(tables) > 1:
            tables[0].absorb(tables.pop())
    return tables[0]


def folding(table: Table, found: dict[str, Cells]) -> Change:
    """The change that stores `table` in place of the table and the journal that were `found`."""
    change = Change(remove={JOURNAL: list(found[JOURNAL])})
    change.expect[TABLE][TABLE_VERSION] = found[TABLE].get(TABLE_VERSION, ABSENT)
    change.put[TABLE] = {TABLE_SUMS: encode_table(table), TABLE_VERSION: os.urandom(8).hex().encode()}
    return change


def with_sides(entries: np.ndarray) -> np.ndarray:
    """Each again for its side of the holdout. Who is held out depends on neither the policy nor the offer."""
    sided = entries[entries["side"] != NO_SIDE]
    sided["arm"], sided["weight"], sided["offer"] = sided["side"], 1, ALL_ARMS
    if "path" in (entries.dtype.names or ()):
        sided["path"] = NO_PATH  # paths are kept for all arms together
    return np.concatenate([entries, sided]) if len(sided) else entries


def pulls_in(entries: np.ndarray) -> Pulls:
    whole = {name: entries[name].astype(np.int64) for name in ("step", "offer", "slot", "arm", "cluster")}
    return Pulls(time=entries["time"], weight=entries["weight"], run=np.zeros(len(entries), np.intp), **whole)


def _add(table: Table, entries: np.ndarray, rules: Rules) -> None:
    entries = with_sides(entries)
    for kind in np.unique(entries["kind"]).tolist():
        rows = entries[entries["kind"] == kind]
        pulls, amount, square, delay, lag = (rows[name].astype(float) for name in Event._fields[1:-1])
        if counts_pulls(kind):
            table.add_pulls(pulls_in(rows), rules, pulls, kind)
        else:
            events = Events(pulls, amount, square, delay, lag, rows["path"].astype(np.int64))
            table.add_events(kind, pulls_in(rows), events, rules)
