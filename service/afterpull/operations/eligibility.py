"""Which arms a request may get."""

from collections.abc import Sequence

import numpy as np

from afterpull_policies.arrays import Bools

from ..schema.problems import Problem
from ..storage.experiment import Experiment


def eligible_mask(experiment: Experiment, subset: Sequence[str] | None) -> Bools | None:
    """A removed arm is passed over, since a backend may learn of a removal late."""
    if not subset:
        return None
    positions = list(map(experiment.position_of.get, subset))
    if None in positions:
        for arm in subset:
            require_arm(experiment, arm, "eligible")
        if not (positions := [position for position in positions if position is not None]):
            raise Problem("invalid", "eligible: all of these arms have been removed. Name at least one live arm.")
    mask = np.zeros(len(experiment.live), dtype=bool)
    mask[np.array(positions)] = True
    return mask[None]


def require_arm(experiment: Experiment, arm: str, field: str) -> int:
    """The column of an arm that the experiment has, or has had."""
    if arm not in experiment.column_of:
        raise Problem("invalid", f"{field}: {arm!r} is not an arm of {experiment.name!r}. Add it to arms first.")
    return experiment.column_of[arm]


def is_offered(experiment: Experiment, arm: str | None, eligible: Bools | None) -> bool:
    return arm in experiment.position_of and (eligible is None or bool(eligible[0, experiment.position_of[str(arm)]]))
