"""What requests ask of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..arrays import Bools, Floats
from ..evidence.contexts import Context


@dataclass(frozen=True, eq=False)
class Factors:
    """What one request's candidates do to the arms' own rates. Each has an entry for every arm."""

    gains: Floats  # the factors that their features give
    costs: Floats
    log_boosts: Floats


class Decision(NamedTuple):
    """Any number of pulls, or of slates."""

    eligible: Bools | None = None  # (1, arms), or a row for each pull if the chooser mixes offers; None means all
    contexts: Sequence[Context] | None = None  # one for each pull or slate
    slots: int | None = None  # None for single pulls
    taken: int = 0  # slots that come before these, and are filled already
    factors: Sequence[Factors] | None = None  # one for each of the contexts


ANY_ARM = Decision()
