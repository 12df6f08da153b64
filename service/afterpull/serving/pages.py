"""Giving new records their places."""

import base64
import os
from collections.abc import Sequence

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
        self._page, self._bytes = "", 0
        self._secrets = ""  # one for each pull that the page has room for
        self._open = range(0)  # the times that the page may take

    def file(self, records: Sequence[Record], now_ms: int, draft: Draft) -> list[Address]:
        home, shard, addresses = self._space.home, self._space.shard, []
        for record in records:
            if not self._secrets or self._bytes >= _PAGE_BYTES or now_ms not in self._open:
                self._turn_page(now_ms)
            secret, self._secrets = self._secrets[:SECRET_LENGTH], self._secrets[SECRET_LENGTH:]
            draft.create((self._page, secret), stored := encode(record))
            addresses.append(Address(home, shard, self._page, secret))
            self._bytes += len(stored)
        return addresses

    def _turn_page(self, now_ms: int) -> None:
        experiment = self._experiment
        self._page, self._bytes = pages_from(now_ms) + os.urandom(3).hex()[:_PAGE_SUFFIX_DIGITS], 0
        self._secrets = base64.urlsafe_b64encode(os.urandom(PULLS_PER_PAGE * SECRET_LENGTH * 3 // 4)).decode()
        self._open = range(now_ms, experiment.cohort_start_ms(experiment.cohort_of(now_ms) + 1))
