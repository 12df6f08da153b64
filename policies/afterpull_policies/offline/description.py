"""What a reader needs to know of a world, to make sense of its regret."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .catalog import CatalogScenario
from .environment import Environment
from .funnel import FunnelScenario
from .scenario import Scenario
from .world import World

_TIMES, _VISITORS, _DELAYS = 100, 50, 20_001  # samples


class ArmFacts(NamedTuple):
    """Means are those before any drift or context. What a world does not tell is None."""

    name: str
    short: float | None
    long: float | None
    median_delay: float | None  # to two digits
    best_share: float | None  # of the rounds


class Description(NamedTuple):
    sentences: list[str]
    arms: list[ArmFacts]
    slots: Sequence[float] = ()
    warnings: Sequence[str] = ()


def describe(world: Environment, upload_every: int | None = None) -> Description:
    sentences, every = list(_of_any(world)), upload_every or getattr(world, "upload_every", None)
    if isinstance(world, CatalogScenario):
        sentences += _of_catalog(world)
    if isinstance(world, World):
        sentences += _of_world(world)
    if every:
        sentences.append(f"Long rewards are reported in bulk, once in {every:,} rounds.")
    return Description(sentences, _arms(world), getattr(world, "slots", ()), list(_warnings(world, every)))


def _arms(world: Environment) -> list[ArmFacts]:
    if isinstance(world, CatalogScenario):
        return []
    if not isinstance(world, World):
        values = getattr(world, "values", None)
        best = [None] * len(world.arm_names) if values is None else (np.asarray(values) == np.max(values)).tolist()
        return [ArmFacts(name, None, None, None, share) for name, share in zip(world.arm_names, best, strict=True)]
    rng = np.random.default_rng(0)
    visits = [world.visits(int(first), _VISITORS, rng) for first in np.arange(_TIMES) * world.rounds // _TIMES]
    worth = np.vstack([it.values if it.eligible is None else np.where(it.eligible, it.values, -1) for it in visits])
    shares = (worth == worth.max(axis=1, keepdims=True)).mean(axis=0)
    delays = [float(f"{median:.2g}") for median in _median_delays(world)]
    facts = zip(
        world.arm_names, world.short_means.tolist(), world.long_means.tolist(), delays, shares.tolist(), strict=True
    )
    return [ArmFacts(*arm) for arm in facts]


def _median_delays(world: World) -> list[float]:
    medians = {it: float(np.median(it.draw(_DELAYS, np.random.default_rng(0)))) for it in set(world.long_delays)}
    return [medians[it] for it in world.long_delays]


def _warnings(world: Environment, upload_every: int | None) -> Iterator[str]:
    effect = "so a policy sees few or none of those long rewards."
    if upload_every and upload_every >= world.rounds:
        yield f"The first upload comes after the last of the {world.rounds:,} rounds, so no long reward is seen."
    medians = _median_delays(world) if isinstance(world, World) else []
    for name, limit in (("run", world.rounds), ("window", world.window)):
        if slow := sum(median > (limit or np.inf) for median in medians):
            arms = "every arm" if slow == len(medians) else f"{slow:,} of the arms"
            yield f"The typical delay of {arms} is longer than the {name}'s {limit:,.0f} rounds, {effect}"


def _of_any(world: Environment) -> Iterator[str]:
    yield f"There are {len(world.arm_names):,} arms and {world.rounds:,} rounds, with one visitor in each round."
    yield (
        f"A pull earns its long reward plus {world.kappa:g} times its short one."
        if world.kappa
        else "Only the long reward is earned."
    )
    if world.window:
        yield f"A long reward that takes more than {world.window:,.0f} rounds is never reported."
    if world.unreported == "zero":
        yield "Only rewards above 0 are reported, so a policy cannot tell a late reward from none."


def _of_world(world: World) -> Iterator[str]:
    if world.drift:
        yield f"The rates change in the course of a run, first in round {world.drift[0].round:,}."
    if world.contexts:
        yield f"There are {len(world.contexts):,} kinds of visitor."
    if world.slots:
        yield f"Each visitor is shown {len(world.slots)} arms at once."
    if isinstance(world, Scenario):
        yield from _of_scenario(world)
    elif isinstance(world, FunnelScenario):
        yield from _of_funnel(world)


def _of_catalog(world: CatalogScenario) -> Iterator[str]:
    features = ", ".join(sorted({name for arm in world.arms for name in arm.features})) or "nothing"
    yield f"Each round offers up to {world.candidates:,} candidates. Of each, a policy is told {features}."
    if any(arm.start or arm.until for arm in world.arms):
        yield "Arms come and go."
    if world.score:
        yield f"Each candidate also has a ranker's score, which is a noisy guess at its rate of {world.score.signal}."


def _of_funnel(world: FunnelScenario) -> Iterator[str]:
    steps = (f"{it.name} (after {it.after})" if it.after else it.name for it in world.signals)
    yield f"The signals are {', '.join(steps)}. A policy is told their names, but not their order."
    for step in world.signals:
        if step.value:
            yield f"Each {step.name} also earns {step.value:g}."
        if step.terms.is_guarded:
            yield f"An arm that breaks the guardrail on {step.name} is worth no more than the best of the rest."
        if not step.posted:
            yield f"The policy is not told of {step.name}."


def _of_scenario(world: Scenario) -> Iterator[str]:
    if world.link == "funnel":
        yield "A long reward only ever follows a short one, as a sale follows a click."
    if any(arm.short_delay for arm in world.arms):
        yield "Short rewards take time to come too."
    if any(arm.refund for arm in world.arms):
        yield "Some long rewards are refunded later, and then earn nothing."
    if any(arm.lost for arm in world.arms):
        yield "Some long rewards are lost, and never reported."
