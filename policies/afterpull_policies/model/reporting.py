"""Up to when a signal has been reported.

An upload answers pulls of all ages at once, and a pipeline that is down answers none. A pull's age is then counted up
to the latest event that is known to have occurred, not up to now: stream processors call that a watermark. Events
that are posted at once and those that are uploaded may come from different systems, so each kind has its own.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio
from ..evidence.timing import Timing

_POSTINGS_PER_LAG = 6.0  # bulk uploads have one for every two mean lags
_ORDINARY_GAPS = 2.0  # mean gaps between events: a silence this long is expected
_SUSPECT_GAPS = 5.0  # and one this long is worth a test
_LONGEST_UPLOAD_GAP = 3.0  # mean lags: an upload lags by half its interval on average, so this is one and a half


class Stream(NamedTuple):
    """Each has the shape (runs,), or (1,) where all runs are alike."""

    share: Floats  # of the events
    until: Floats


class Reporting:
    def __init__(self, timing: Timing, now: float) -> None:
        self._marks, self._now = timing.watermarks, now
        self._uploaded, lag = np.maximum(timing.uploads.sum(axis=-1), 0)
        self._events = timing.delays.pulls.sum(axis=(0, 2))
        self._share = np.clip(ratio(self._uploaded, self._events), 0, 1)
        self._lag = ratio(lag, self._uploaded) * (self._uploaded > 0)
        self.latest: Floats = np.maximum(self._marks.prompt, self._marks.uploaded)
        self.due_by: Floats = now - _LONGEST_UPLOAD_GAP * self._lag * (self._share > 0.5)  # what should be in by now

    @property
    def is_quiet(self) -> Bools:
        return np.asarray((self.due_by - self.latest) * self._events > _SUSPECT_GAPS * self.latest)

    def streams(self, has_stopped: Bools) -> list[Stream]:
        marks, now, share = self._marks, self._now, self._share
        prompt = np.where(has_stopped, marks.prompt, now)
        if not self._uploaded.any():
            return [Stream(np.ones(1), prompt if has_stopped.any() else prompt[:1])]
        # Events that trickle in, each with a lag of its own, are not complete up to the latest one.
        trickles = marks.upload_moments * self._lag > _POSTINGS_PER_LAG * marks.upload_time
        latest = np.where(trickles, marks.upload_time - self._lag, marks.uploaded)
        uploaded = np.minimum(latest + _ORDINARY_GAPS * ratio(latest, self._uploaded), marks.upload_time)
        # Where most events are uploaded, the prompt ones are just those that occurred shortly before an upload.
        prompt = np.where(share >= 0.5, np.maximum(uploaded, marks.prompt), prompt)
        return [Stream(1 - share, prompt), Stream(share, uploaded)]
