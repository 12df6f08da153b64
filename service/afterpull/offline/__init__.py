"""Simulate scenarios and replay logs through the service's own policies. No server is needed.

>>> from afterpull.offline import simulate
>>> results = simulate("no-delay", ["thompson", "uniform"], runs=2)
>>> results["thompson"].regret < results["uniform"].regret
True
"""

from afterpull_policies.evidence.signals import Signal
from afterpull_policies.offline.environment import Environment, Rewards, Visits
from afterpull_policies.offline.estimators import Estimate
from afterpull_policies.offline.replay import PolicyValue
from afterpull_policies.offline.simulate import Simulation

from ..schema.problems import InputError
from .replaying import ArmValue, Replay, replay
from .report import write_report
from .simulating import simulate
from .slots import SlotValue

__all__ = [
    "ArmValue",
    "Environment",
    "Estimate",
    "InputError",
    "PolicyValue",
    "Replay",
    "Rewards",
    "Signal",
    "Simulation",
    "SlotValue",
    "Visits",
    "replay",
    "simulate",
    "write_report",
]
