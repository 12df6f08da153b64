"""What an imported log says of the arms, in a size that does not grow with its rows."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays import Floats, Ints
from .paths import Paths
from .rules import Rules


class SignalHistory(NamedTuple):
    """As if all arms had been pulled side by side, and all of those pulls had closed."""

    pulls: Floats  # (runs, arms)
    bins: Ints
    delay_sums: Floats  # as in `Timing`
    is_dated: bool  # if not, the delays mean nothing
    paths: Paths | None

    def of_arms(self, arms: Ints) -> "SignalHistory":
        """-1 stands for an arm that the log lacks."""
        pulls, delay_sums = (np.where(arms >= 0, it[..., arms], 0) for it in (self.pulls, self.delay_sums))
        return self._replace(pulls=pulls, delay_sums=delay_sums)


History: TypeAlias = Mapping[int, SignalHistory]  # by signal, of those that the log has


def time_of_history(rules: Rules) -> float:
    """So long before the experiment that it has closed."""
    return -rules.open_for - 2 * rules.cohort_width
