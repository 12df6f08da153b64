"""What requests ask of a policy."""

from collections.abc import Sequence
from typing import NamedTuple

from ..arrays import Bools
from ..evidence.contexts import Context


class Decision(NamedTuple):
    """Any number of pulls, or of slates."""

    eligible: Bools | None = None  # (1, arms), or a row for each pull if the chooser mixes offers; None means all
    contexts: Sequence[Context] | None = None  # one for each pull or slate
    slots: int | None = None  # None for single pulls
    taken: int = 0  # slots that come before these, and are filled already


ANY_ARM = Decision()
