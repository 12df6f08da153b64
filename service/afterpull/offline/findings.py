"""Results in words and tables, for the terminal and for reports alike."""

from datetime import date
from importlib.metadata import version
from typing import NamedTuple

NO_CONTEXT = ":no-context"

_POOLED = "counting each reward as soon as it comes"
_POLICIES = {
    "thompson": "afterpull's default, Thompson sampling that allows for delays and learns from early signals",
    "thompson" + NO_CONTEXT: "thompson, told nothing of the visitor",
    "uniform": "an even split at random, as in an A/B test",
    "ucb": "the arm with the highest upper confidence bound",
    "se": "successive elimination, which takes the arms in turn and drops those that are clearly worse",
    "pse": "phased successive elimination, which drops arms only at the end of each phase",
    "ucb:pooled": f"the arm with the highest upper confidence bound, {_POOLED}",
    "se:pooled": f"successive elimination of the arms that are clearly worse, {_POOLED}",
    "pse:pooled": f"successive elimination in phases, {_POOLED}",
    "opse": "elimination that drops an arm only if it is worse whatever the missing rewards turn out to be",
    "wait": "plain Thompson sampling that counts a pull only once its reward is final",
    "eager": "plain Thompson sampling that counts a reward as 0 until it comes",
    "short-only": "plain Thompson sampling on the short reward alone",
    "delay-only": "Thompson sampling that allows for delays, but takes no hint from early signals",
    "top-score": "the candidate with the ranker's highest score, with no learning",
}


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    caption: str = ""


class Findings(NamedTuple):
    answers: list[str]  # the first is the headline
    background: str  # what it takes to read them
    policies: dict[str, str]  # what each one is, best first
    tables: list[TextTable]
    premises_title: str
    premises: list[str]
    warnings: list[str]


def description_of(policy: str) -> str:
    """From Python, results may be given names of their own before they are reported."""
    return _POLICIES.get(policy, "a name that this report's author gave")


def provenance(command: str | None) -> str:
    """A sentence that the command completes, if there is one."""
    made = f"Made on {date.today().isoformat()} by afterpull {version('afterpull')}"
    return f"{made}, with this command:" if command else f"{made}, from Python."
