"""The policies, by name."""

from typing import Any, Literal, TypeAlias

from .opse import OPSE
from .policy import Policy
from .pse import PSE
from .se import SE
from .thompson import Thompson
from .ucb import UCB
from .uniform import Uniform

PolicyName: TypeAlias = Literal[
    "thompson", "ucb", "se", "pse", "ucb:pooled", "se:pooled", "pse:pooled", "opse", "uniform"
]

POLICIES: dict[str, Policy[Any]] = {
    "thompson": Thompson(),
    "ucb": UCB(),
    "se": SE(),
    "pse": PSE(),
    "ucb:pooled": UCB(pooled=True),
    "se:pooled": SE(pooled=True),
    "pse:pooled": PSE(pooled=True),
    "opse": OPSE(),
    "uniform": Uniform(),
}
