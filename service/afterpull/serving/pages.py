"""Giving new records their places."""

import base64
import os
from collections.abc import Sequence

from ..commit.draft import Draft
from ..commit.space import Space
from ..store.experiment import Experiment
from ..store.keys import PULLS_PER_PAGE, SECRET_LENGTH, Address, pages_from
from ..store.record import Record, encode

_PAGE_SUFFIX_DIGITS = 5  # random, to tell apart the pages that workers open in one millisecond


class Pages:
    """Files each record under a random secret, on a page that only this worker fills and that lies in one cohort."""

    def __init__(self, space: Space, experiment: Experiment) -> None:
        self._space = space
        self._experiment = experiment
        self._page, self._room = "", 0
        self._open = range(0)  # the times that the page may take

    def file(self, records: Sequence[Record], now_ms: int, draft: Draft) -> list[Address]:
        noise = base64.urlsafe_b64encode(os.urandom(len(records) * SECRET_LENGTH * 3 // 4)).decode()
        secrets = [noise[at : at + SECRET_LENGTH] for at in range(0, len(noise), SECRET_LENGTH)]
        addresses: list[Address] = []
        while (start := len(addresses)) < len(records):
            if not self._room or now_ms not in self._open:
                self._turn_page(now_ms)
            batch = secrets[start : start + self._room]
            draft.create(self._page, dict(zip(batch, map(encode, records[start : start + len(batch)]), strict=True)))
            addresses += [self._space.address(self._page, secret) for secret in batch]
            self._room -= len(batch)
        return addresses

    def _turn_page(self, now_ms: int) -> None:
        experiment = self._experiment
        self._page, self._room = pages_from(now_ms) + os.urandom(3).hex()[:_PAGE_SUFFIX_DIGITS], PULLS_PER_PAGE
        self._open = range(now_ms, experiment.cohort_start_ms(experiment.cohort_of(now_ms) + 1))
