"""Between the store's cells and the policies' arrays. A total's cell is named `field:slot[:bin]`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.evidence.rules import DELAY_BINS
from afterpull_policies.evidence.timeline import Timeline
from afterpull_policies.evidence.totals import Delays, Evidence, History, Totals

from .experiment import Experiment
from .keys import DELAYS, EXPERIMENT, TIMELINE, TOTALS
from .store import HEAD, Cells

_TOTAL_ROW = {field: row for row, field in enumerate(Totals._fields)}
_DELAY_ROW = {field: row for row, field in enumerate(Delays._fields)}


@dataclass
class Tallies:
    """The evidence of all of an experiment's slots."""

    experiment: Experiment
    totals: Floats  # (fields, 1, slots)
    timeline: Timeline
    delays: Floats | None = None  # (fields, 1, slots, bins)

    @classmethod
    def empty(cls, experiment: Experiment) -> "Tallies":
        slots = len(experiment.slots)
        return cls(experiment, np.zeros((len(_TOTAL_ROW), 1, slots)), Timeline.empty(1, slots))

    @classmethod
    def stored(cls, found: dict[str, Cells]) -> "Tallies | None":
        """From the head and whichever other buckets were read; None if there is no experiment."""
        if EXPERIMENT not in found[HEAD]:
            return None
        tallies = cls.empty(Experiment.model_validate_json(found[HEAD][EXPERIMENT]))
        tallies.add(found.get(TOTALS, {}))
        tallies.load_timeline(found.get(TIMELINE, {}))
        if DELAYS in found:
            tallies.load_delays(found[DELAYS])
        return tallies

    def add(self, cells: Mapping[str, float] | Cells) -> None:
        totals = self.totals[:, 0]
        for cell, amount in cells.items():
            field, _, slot = cell.partition(":")
            totals[_TOTAL_ROW[field], int(slot)] += float(amount)

    def load_totals(self, cells: Cells) -> None:
        self.totals = np.zeros_like(self.totals)
        self.add(cells)

    def load_delays(self, cells: Cells) -> None:
        self.delays = np.zeros((len(_DELAY_ROW), *self.totals.shape[1:], DELAY_BINS))
        for cell, amount in cells.items():
            field, slot, delay_bin = cell.split(":")
            self.delays[_DELAY_ROW[field], 0, int(slot), int(delay_bin)] = float(amount)

    def load_timeline(self, cells: Cells) -> None:
        if cells:
            rows = np.frombuffer(cells[TIMELINE], "<f8").reshape(-1, int(cells["marks"]))
            served = np.zeros((1, self.totals.shape[-1], rows.shape[1]))
            served[0, : len(rows) - 2] = rows[2:]
            self.timeline = Timeline(rows[0], served, rows[1])

    def timeline_cells(self) -> Cells:
        rows = np.vstack([self.timeline.times, self.timeline.served_time, self.timeline.served[0]])
        return {TIMELINE: rows.astype("<f8").tobytes(), "marks": b"%d" % rows.shape[1]}

    def timeline_is_due(self, now_ms: int) -> bool:
        served = self.totals[_TOTAL_ROW["served"]]
        return self.timeline.is_due(self.experiment.age(now_ms), served, self.experiment.rules)

    def timeline_until(self, now_ms: int) -> Timeline:
        totals = Totals(*self.totals)
        return self.timeline.extended(self.experiment.age(now_ms), totals.served, totals.served_time)

    def evidence(self, slots: Ints, now_ms: int, *, history: bool = False) -> Evidence:
        # Sums that a void took back can be left a rounding error below 0.
        totals = Totals(*np.maximum(self.totals.take(slots, axis=-1), 0))
        past = None
        if history and self.delays is not None:
            times, sizes = self.timeline_until(now_ms).cohorts()
            past = History(Delays(*self.delays.take(slots, axis=2)), times, sizes.take(slots, axis=1))
        return Evidence(self.experiment.rules, totals, self.experiment.age(now_ms), past)
