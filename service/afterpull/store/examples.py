"""The learner's data: a journal of new examples, and the sample that they are folded into."""

import base64
import os
import struct
from typing import Any

import numpy as np

from afterpull_policies.evidence.contexts import ContextTable, Feature, code_of
from afterpull_policies.evidence.examples import EXAMPLE, LONG, PULL, SHORT, Examples
from afterpull_policies.evidence.outcome import scaled

from .archive import pack, unpack
from .experiment import Experiment
from .interface import Cells, Change
from .keys import EXAMPLES, LEARNER, NEW_EXAMPLES, Address
from .record import Record

_COUNT = struct.Struct("<I")
_DRAW_BYTES = 6


class NewExamples:
    """Those of one commit. They become one cell: their count, their rows, and their contexts, a line each."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._rows: list[tuple[Any, ...]] = []
        self._positions: dict[bytes, int] = {}

    def note(self, address: Address, before: Record | None, after: Record) -> None:
        old, new = self._amounts(before) if before else {}, self._amounts(after)
        draw = int.from_bytes(base64.urlsafe_b64decode(address.secret)[:_DRAW_BYTES]) / 256**_DRAW_BYTES
        context = self._positions.setdefault(after.context, len(self._positions))
        pull = (after.block_slot, after.step, after.arm, draw, self._experiment.age(after.time_ms))
        for count, amounts, others in ((-1, old, new), (1, new, old)):
            self._rows += [(kind, count, *pull, it, context) for kind, it in amounts.items() if others.get(kind) != it]

    def append_to(self, change: Change) -> None:
        if self._rows:
            rows = np.array(self._rows, EXAMPLE).tobytes()
            change.put[EXAMPLES][os.urandom(8).hex()] = (
                _COUNT.pack(len(self._rows)) + rows + b"\n".join(self._positions)
            )
            change.add[LEARNER][NEW_EXAMPLES] = len(self._rows)

    def _amounts(self, record: Record) -> dict[int, float]:
        short, long = scaled(record.outcome, self._experiment.rules)
        amounts = {PULL: 0.0, SHORT: short, LONG: long}
        return {kind: amount for kind, amount in amounts.items() if amount is not None and not record.outcome.void}


def example_count(journal: Cells) -> int:
    return sum(_COUNT.unpack_from(cell)[0] for cell in journal.values())


def add_journal(examples: Examples, journal: Cells) -> None:
    parts, contexts = [np.zeros(0, EXAMPLE)], list[bytes]()
    for cell in journal.values():
        rows = np.frombuffer(cell, EXAMPLE, _COUNT.unpack_from(cell)[0], _COUNT.size).copy()
        rows["context"] += len(contexts)
        contexts += cell[_COUNT.size + rows.nbytes :].split(b"\n")
        parts.append(rows)
    examples.add(np.concatenate(parts), contexts)


def encode_examples(examples: Examples) -> bytes:
    table = examples.table
    labels = {name: list(levels.values()) for name, levels in table.labels.items()}
    words = {
        "features": [tuple(it) for it in table.features],
        "labels": labels,
        "seen": examples.seen,
        "overflow": table.overflow,
    }
    arrays = {"rows": examples.rows, "thresholds": examples.thresholds, "keys": table.keys, "values": table.values.T}
    return pack(words, arrays, compress=True)


def decode_examples(stored: bytes | None) -> Examples:
    if stored is None:
        return Examples()
    words, arrays = unpack(stored)
    labels = {name: {code_of(level): level for level in levels} for name, levels in words["labels"].items()}
    table = ContextTable(
        arrays["keys"], [Feature(*it) for it in words["features"]], arrays["values"].T, labels, words["overflow"]
    )
    return Examples(arrays["rows"], table, arrays["thresholds"], words["seen"])
