"""The learner's data: a journal of new examples, and the sample that they are folded into."""

import base64
import os
import struct
from binascii import hexlify, unhexlify
from dataclasses import fields as fields_of
from itertools import pairwise
from typing import Any

import numpy as np

from afterpull_policies.evidence.arm_sums import ArmSums
from afterpull_policies.evidence.candidates import NOT_SHOWN, Shown
from afterpull_policies.evidence.contexts import ARM, ContextTable, Request
from afterpull_policies.evidence.contribution import scaled
from afterpull_policies.evidence.entries import offer_of
from afterpull_policies.evidence.examples import EXAMPLE, Examples
from afterpull_policies.evidence.features import Feature, Side, code_of
from afterpull_policies.evidence.signals import PULL

from .archive import pack, unpack
from .experiment import Experiment
from .interface import Cells, Change
from .journal import offered_arms
from .keys import EXAMPLES, LEARNER, NEW_EXAMPLES, Address
from .record import Record
from .roster import decode_roster, eligible_columns

_COUNT = struct.Struct("<I")
_DRAW_BYTES = 6
_LABELS: dict[Side, str] = {"visitor": "labels", "arm": "arm_labels"}


class NewExamples:
    """Those of one commit. They become one cell: their count, their rows, and their requests, a line each.

    A line has up to five fields, between tabs: the context; NUMBER:ROSTER:ELIGIBLE, if the offer has a number; and
    the three of `Shown`. Bytes that are not text are in hex.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._rows: list[tuple[Any, ...]] = []
        self._positions: dict[bytes, int] = {}

    def note(self, address: Address, before: Record | None, after: Record) -> None:
        """`before` is None for a new pull."""
        draw = int.from_bytes(base64.urlsafe_b64decode(address.secret)[:_DRAW_BYTES]) / 256**_DRAW_BYTES
        context = self._positions.setdefault(self._line(after), len(self._positions))
        pull = (after.stratum_slot, after.step, after.arm, draw, self._experiment.age(after.time_ms))
        if before is None:
            self._rows.append((PULL, 1, *pull, 0.0, context))
            return
        old, new = self._amounts(before), self._amounts(after)
        for count, amounts, others in ((-1, old, new), (1, new, old)):
            self._rows += [(kind, count, *pull, it, context) for kind, it in amounts.items() if others.get(kind) != it]

    def append_to(self, change: Change) -> None:
        if self._rows:
            rows = np.array(self._rows, EXAMPLE).tobytes()
            change.put[EXAMPLES][os.urandom(8).hex()] = (
                _COUNT.pack(len(self._rows)) + rows + b"\n".join(self._positions)
            )
            change.add[LEARNER][NEW_EXAMPLES] = len(self._rows)

    def _line(self, record: Record) -> bytes:
        number = 0 if record.name else offer_of(offered_arms(record))
        fields = [record.context, b"%d:%d:%s" % (number, record.roster, hexlify(record.eligible)) if number else b""]
        if record.offer:
            fields += record.arm_among(self._experiment.columns).encode(), record.features, hexlify(record.offer)
        return b"\t".join(fields).rstrip(b"\t")

    def _amounts(self, record: Record) -> dict[int, float]:
        return (
            {} if record.outcome.void else {PULL: 0.0} | scaled(record.outcome, self._experiment.rules, record.signals)
        )


def example_count(journal: Cells) -> int:
    return sum(_COUNT.unpack_from(cell)[0] for cell in journal.values())


def read_journal(journal: Cells, rosters: Cells) -> tuple[np.ndarray, list[Request]]:
    """The examples, and the requests that they refer to."""
    parts, lines = [np.zeros(0, EXAMPLE)], list[bytes]()
    for cell in journal.values():
        rows = np.frombuffer(cell, EXAMPLE, _COUNT.unpack_from(cell)[0], _COUNT.size).copy()
        rows["context"] += len(lines)
        lines += cell[_COUNT.size + rows.nbytes :].split(b"\n")
        parts.append(rows)
    columns = {number.encode(): decode_roster(stored) for number, stored in rosters.items()}

    def request_in(line: bytes) -> Request:
        context, offer, arm, features, summary = (line + b"\t\t\t\t").split(b"\t")[:5]
        number, roster, eligible = (offer or b"0::").split(b":")
        offered = b""
        if eligible and roster in columns:
            offered = np.sort(eligible_columns(unhexlify(eligible), columns[roster])).astype(ARM).tobytes()
        shown = Shown(arm.decode(), features, unhexlify(summary)) if arm else NOT_SHOWN
        return Request(context, offered, int(number), shown)

    return np.concatenate(parts), list(map(request_in, lines))


def encode_examples(examples: Examples) -> bytes:
    table = examples.table
    labels = {
        word: {it.name: list(levels.values()) for it, levels in table.labels.items() if it.side == side}
        for side, word in _LABELS.items()
    }
    words = {
        "features": [tuple(it) for it in table.features],
        **labels,
        "seen": examples.seen,
        "overflow": table.overflow,
    }
    arrays = {"rows": examples.rows, "thresholds": examples.thresholds, "keys": table.keys, "values": table.values.T}
    if table.offer_numbers.any():
        arrays |= {
            "offer_numbers": table.offer_numbers,
            "offers": np.frombuffer(b"".join(table.offers), np.uint8),
            "offer_ends": np.cumsum(list(map(len, table.offers))),
        }
    return pack(words, arrays, compress=True)


def decode_examples(stored: bytes | None) -> Examples:
    if stored is None:
        return Examples()
    words, arrays = unpack(stored)
    offers, numbers = [b""] * len(arrays["keys"]), arrays.get("offer_numbers", np.zeros_like(arrays["keys"]))
    if "offers" in arrays:
        joined = arrays["offers"].tobytes()
        offers = [joined[start:end] for start, end in pairwise([0, *arrays["offer_ends"].tolist()])]
    features = [Feature(*it) for it in words["features"]]
    labels = {
        Feature(name, is_number=False, side=side): {code_of(level): level for level in levels}
        for side, word in _LABELS.items()
        for name, levels in words.get(word, {}).items()
    }
    table = ContextTable(arrays["keys"], features, arrays["values"].T, labels, words["overflow"], offers, numbers)
    return Examples(arrays["rows"], table, arrays["thresholds"], words["seen"])


def encode_arm_sums(sums: ArmSums) -> bytes:
    return pack(sums.names, {it.name: getattr(sums, it.name) for it in fields_of(sums)[1:]}, compress=True)


def decode_arm_sums(stored: bytes | None) -> ArmSums:
    if stored is None:
        return ArmSums()
    names, arrays = unpack(stored)
    return ArmSums(names, **arrays)
