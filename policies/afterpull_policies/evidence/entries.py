"""What is added to the table of evidence: pulls, and the events that follow them. The arrays of each broadcast."""

import zlib
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints

UNTIMED_STEP = 0  # pulls that format 1 stored, which kept neither their propensities' sums nor their rewards' periods
ALL_ARMS, MIXED_OFFERS = 0, 1  # offers with a fixed number; any other is a hash of its arms
NO_SLOT = 0  # a single select; slot n of a slate is n + 1
CLUSTERS = 64


class Pulls(NamedTuple):
    time: Floats
    step: Ints
    offer: Ints
    slot: Ints
    arm: Ints
    run: Ints
    weight: Floats  # 1 over the propensity
    cluster: Ints | None = None  # a hash of the unit, or `CLUSTERS` if there is none


class Events(NamedTuple):
    """One signal's events, each on one pull. To take one back, negate the first three."""

    pulls: Floats  # 1 for a pull's first event, and 0 for those that add to it
    amount: Floats
    square: Floats  # what it adds to the square of the pull's total
    delay: Floats  # from the pull until it occurred
    lag: Floats  # from then until it was posted
    path: Ints | None = None  # see `paths`


def offer_of(arms: bytes, personalised: bool = False) -> int:
    """The number of a set of arms, from any bytes that name it. It takes 32 bits, and is odd if contexts were used."""
    if not (arms or personalised):
        return ALL_ARMS
    return max(zlib.crc32(arms), MIXED_OFFERS + 1) & ~1 | personalised


def set_of_arms(offer: Ints) -> Ints:
    """The number of an offer's arms alone, whether or not contexts were used."""
    return np.where(offer == offer_of(b"", personalised=True), ALL_ARMS, offer - is_personalised(offer))


def is_personalised(offer: Ints) -> Bools:
    return np.asarray((offer % 2 == 1) & (offer != MIXED_OFFERS))
