"""A small world for the examples in the policies' docstrings."""

from collections.abc import Sequence

from .scenario import Scenario
from .simulate import simulate_policy

_ROUNDS = 5_000
_DELAY = {"kind": "geometric", "mean": 20}


def favourite_arm(policy: str, means: Sequence[float]) -> int | None:
    """The arm that has most of the traffic at the end of a seeded run, if one has. Both rewards have these means."""
    arms = [{"name": str(arm), "short": mean, "long": mean, "delay": _DELAY} for arm, mean in enumerate(means)]
    scenario = Scenario.model_validate({"rounds": _ROUNDS, "kappa": 1, "arms": arms})
    shares = simulate_policy(scenario, policy, runs=1, seed=0, exact=False).shares[-10:].mean(axis=0)
    return int(shares.argmax()) if shares.max() > 0.5 else None
