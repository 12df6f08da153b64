"""How often each arm is a candidate. No pull keeps its whole offer, so each worker estimates that from its own."""

import numpy as np

from ..arrays import Floats, Ints

_COUNTERS = 1 << 18
_HALVED_AFTER = 16 * _COUNTERS  # offers
_PRIOR_PULLS = 50  # so that a worker's first few requests do not stand for all


class OfferCounts:
    """Arms share counters by their codes. What was counted here stands for all the pulls since counting began."""

    def __init__(self) -> None:
        self._offers, self._pulls = np.zeros((2, _COUNTERS), np.float32)
        self._since_halving = self._own_pulls = 0
        self._served_before: float | None = None
        self._stands_for = 1.0

    def note_served(self, served: float) -> None:
        """By all workers, in the experiment's life."""
        self._served_before = served if self._served_before is None else self._served_before
        self._stands_for = max((served - self._served_before + _PRIOR_PULLS) / (self._own_pulls + _PRIOR_PULLS), 1)

    def add(self, codes: Ints, chosen: Ints) -> None:
        """Each has a row for each request. `chosen` are positions in `codes`."""
        counters = codes % _COUNTERS
        np.add.at(self._offers, counters, np.float32(chosen.shape[1]))
        np.add.at(self._pulls, np.take_along_axis(counters, chosen, 1), np.float32(1))
        self._since_halving, self._own_pulls = self._since_halving + codes.size, self._own_pulls + chosen.size
        if self._since_halving > _HALVED_AFTER:
            self._offers /= 2
            self._since_halving = 0

    def offers(self, codes: Ints) -> Floats:
        return self._offers[codes % _COUNTERS] * self._stands_for

    def new_pulls(self, codes: Ints) -> Floats:
        """Those that the model lacks."""
        return self._pulls[codes % _COUNTERS] * self._stands_for

    def note_new_model(self) -> None:
        self._pulls[:] = 0
