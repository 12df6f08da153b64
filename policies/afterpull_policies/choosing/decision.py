"""What one request asks of a policy."""

from typing import NamedTuple

from ..arrays import Bools


class Decision(NamedTuple):
    eligible: Bools | None = None  # (1, arms); None means all


ANY_ARM = Decision()
