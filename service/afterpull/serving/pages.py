"""Giving new records their places."""

import base64
import os
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ..commit.draft import Draft
from ..commit.space import Space
from ..store.experiment import Experiment
from ..store.keys import PULLS_PER_PAGE, SECRET_LENGTH, Address, pages_from
from ..store.record import Record, encode

_PAGE_BYTES = 2_000_000  # pages are read whole, and records that keep their candidates can be large
_PAGE_SUFFIX_DIGITS = 5  # random, to tell apart the pages that workers open in one millisecond


class Pages:
    """Files each record under a random secret, on a page that only this worker fills and that lies in one cohort."""

    def __init__(self, space: Space, experiment: Experiment) -> None:
        self._space = space
        self._experiment = experiment
        self._page, self._room, self._bytes = "", 0, 0
        self._open = range(0)  # the times that the page may take

    def file(self, records: Sequence[Record], now_ms: int, draft: Draft) -> list[Address]:
        noise = base64.urlsafe_b64encode(os.urandom(len(records) * SECRET_LENGTH * 3 // 4)).decode()
        secrets = [noise[at : at + SECRET_LENGTH] for at in range(0, len(noise), SECRET_LENGTH)]
        encoded, addresses = list(map(encode, records)), list[Address]()
        while (start := len(addresses)) < len(records):
            if not self._room or self._bytes >= _PAGE_BYTES or now_ms not in self._open:
                self._turn_page(now_ms)
            sizes = list(accumulate(map(len, encoded[start : start + self._room]), initial=self._bytes))
            end = start + (count := bisect_left(sizes, _PAGE_BYTES, hi=len(sizes) - 1))
            draft.create(self._page, dict(zip(secrets[start:end], encoded[start:end], strict=True)))
            addresses += [self._space.address(self._page, secret) for secret in secrets[start:end]]
            self._room, self._bytes = self._room - count, sizes[count]
        return addresses

    def _turn_page(self, now_ms: int) -> None:
        experiment = self._experiment
        self._page, self._room = pages_from(now_ms) + os.urandom(3).hex()[:_PAGE_SUFFIX_DIGITS], PULLS_PER_PAGE
        self._bytes = 0
        self._open = range(now_ms, experiment.cohort_start_ms(experiment.cohort_of(now_ms) + 1))
