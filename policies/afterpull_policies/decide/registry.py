"""The policies, by name."""

from typing import Any, Literal, TypeAlias

from .paper.opse import OPSE
from .paper.pse import PSE
from .paper.se import SE
from .paper.ucb import UCB
from .policy import Policy
from .thompson import Thompson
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
