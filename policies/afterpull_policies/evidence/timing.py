"""When one signal's events came: how long after their pulls, and how they have been posted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .cells import extended, spread
from .entries import Events, Pulls
from .rules import Rules


class DelaySums(NamedTuple):
    """Each has the shape (bins, runs, arms)."""

    pulls: Floats  # that had their first event with this delay
    amount: Floats
    square: Floats


class Watermarks(NamedTuple):
    """Each has the shape (runs,), and never falls."""

    prompt: Floats  # when the latest event occurred, of those that were posted at once
    uploaded: Floats  # the same, of those that were posted later
    upload_time: Floats  # when the latest of those was posted
    upload_moments: Floats  # in how many moments, each as long as `Rules.prompt_lag`, they were posted


@dataclass
class Timing:
    bins: Ints  # ascending: the delay bins that have had an event
    delay_sums: Floats  # (fields, bins, runs, arms)
    watermarks: Watermarks
    uploads: Floats  # (2, runs, arms): the events that were posted well after they occurred, and how long after in all

    @classmethod
    def empty(cls, runs: int, arms: int) -> "Timing":
        """It has one bin, with nothing in it, so that no model needs a case for none."""
        watermarks, uploads = Watermarks(*np.zeros((len(Watermarks._fields), runs))), np.zeros((2, runs, arms))
        return cls(np.zeros(1, np.int64), np.zeros((len(DelaySums._fields), 1, runs, arms)), watermarks, uploads)

    @property
    def delays(self) -> DelaySums:
        return DelaySums(*self.delay_sums)

    def add(self, pulls: Pulls, events: Events, rules: Rules) -> None:
        position, (_, _, runs, arms) = self.locate(rules.delay_bin(events.delay)), self.delay_sums.shape
        flat = (position * runs + pulls.run) * arms + pulls.arm
        for row, term in zip(self.delay_sums, (events.pulls, events.amount, events.square), strict=True):
            np.add.at(row.reshape(-1), flat, term)
        occurred, is_uploaded = pulls.time + events.delay, events.lag > rules.prompt_lag
        np.maximum.at(self.watermarks.prompt, pulls.run, occurred * ~is_uploaded)
        if is_uploaded.any():
            self._add_uploads(pulls, events, np.flatnonzero(is_uploaded), rules)

    def absorb(self, other: "Timing", arm: Ints) -> None:
        """As `Cells.absorb`."""
        position = self.locate(other.bins)
        by_arm, theirs = (it.transpose(1, 3, 0, 2) for it in (self.delay_sums, other.delay_sums))
        by_arm[position[:, None], arm[arm >= 0]] += theirs[:, arm >= 0]
        self.watermarks = Watermarks(*np.maximum(self.watermarks, other.watermarks))
        self.uploads[..., arm[arm >= 0]] += other.uploads[..., arm >= 0]

    def locate(self, bins: Ints) -> Ints:
        self.bins, old, position = extended(self.bins, bins)
        if len(self.bins) > len(old):
            self.delay_sums = spread(self.delay_sums, old, len(self.bins))
        return position

    def _add_uploads(self, pulls: Pulls, events: Events, rows: Ints, rules: Rules) -> None:
        run, arm, count, lag = pulls.run[rows], pulls.arm[rows], events.pulls[rows], events.lag[rows]
        occurred = pulls.time[rows] + events.delay[rows]
        marks, posted, runs = self.watermarks, occurred + lag, self.uploads.shape[1]
        moment = (posted // rules.prompt_lag).astype(np.int64)
        is_new = moment > marks.upload_time[run] // rules.prompt_lag
        np.add.at(marks.upload_moments, np.unique((moment * runs + run)[is_new]) % runs, 1)
        np.maximum.at(marks.uploaded, run, occurred)
        np.maximum.at(marks.upload_time, run, posted)
        np.add.at(self.uploads[0], (run, arm), count)
        np.add.at(self.uploads[1], (run, arm), count * lag)
