"""Finding a scenario, and simulating it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError
from threadpoolctl import threadpool_limits

from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.catalog import CatalogScenario
from afterpull_policies.offline.catalog_simulator import CATALOG_POLICIES, TOP_SCORE
from afterpull_policies.offline.description import describe
from afterpull_policies.offline.environment import Environment
from afterpull_policies.offline.funnel import FunnelScenario
from afterpull_policies.offline.scenario import Scenario
from afterpull_policies.offline.simulate import Simulation, plays_runs_singly, simulate_catalog, simulate_policy

from ..schema.problems import InputError, explain

World: TypeAlias = str | PathLike[str] | Mapping[str, Any] | Environment
Progress: TypeAlias = Callable[[float], None]

SCENARIOS = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.json"))}
_DOCUMENT = TypeAdapter(dict[str, Any])
MOST_CELLS = 200_000  # runs × arms
_RUNS, _RUNS_SINGLY = 100, 5


def simulate(
    scenario: World,
    policies: Iterable[str] | None = None,
    *,
    runs: int | None = None,
    seed: int = 0,
    exact: bool = False,
    upload_every: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Simulation]:
    """Each policy's regret over seeded runs.

    `scenario` is a built-in name, a JSON file, its content as a mapping, or an `Environment` of your own.
    `policies` are `thompson` and `wait`, or in a catalogue `thompson` and `uniform`.
    `runs` is 100, or 5 where they are played singly: in a catalogue, with a guardrail, or with contexts.
    `exact` has the paper's policies look at the evidence anew in every round, which is a few times slower.
    `upload_every` posts long rewards in bulk, once in that many rounds.
    `progress` is called with each further fraction of the work that is done.
    """
    environment = environment_of(scenario)
    catalog = environment if isinstance(environment, CatalogScenario) else None
    offered = [it for it in CATALOG_POLICIES if catalog.score or it != TOP_SCORE] if catalog else None
    names = known_policies(policies, offered)
    if getattr(environment, "slots", ()) and not catalog:
        require_slates(names)
    if runs is None:
        runs = _RUNS_SINGLY if catalog or any(plays_runs_singly(environment, name) for name in names) else _RUNS
    if not 1 <= runs <= (most := MOST_CELLS // (1 if catalog else len(environment.arm_names))):
        raise InputError(f"runs must be between 1 and {most} for this many arms.")
    if upload_every is not None and upload_every < 1:
        raise InputError("upload_every must be at least 1 round.")
    advance = in_fractions(progress, environment.rounds * len(names))

    def play(policy: str) -> Simulation:
        if catalog:
            return simulate_catalog(catalog, policy, runs, seed, advance, upload_every)
        return simulate_policy(environment, policy, runs, seed, exact, advance, upload_every)

    with threadpool_limits(1):  # the matrices are small, so more threads only wait for one another
        found = {name: play(name) for name in names}
    world = describe(environment, upload_every)
    return {name: replace(result, world=world) for name, result in found.items()}


def environment_of(scenario: World) -> Environment:
    if not isinstance(scenario, str | PathLike | Mapping):
        return scenario
    try:
        if isinstance(scenario, Mapping):
            return _kind_of(scenario).model_validate(scenario)
        path = Path(scenario)
        if not path.is_file() and (path := SCENARIOS.get(str(scenario), path)) not in SCENARIOS.values():
            raise InputError(f"{scenario} is neither a file nor a built-in scenario: {', '.join(SCENARIOS)}.")
        return environment_of(_DOCUMENT.validate_json(path.read_text("utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"The scenario is not valid: {explain(error.errors())}") from None
    except UnicodeDecodeError:
        raise InputError(f"{scenario} is not UTF-8 text. Save it as UTF-8.") from None


def known_policies(policies: Iterable[str] | None, of_catalog: Sequence[str] | None = None) -> list[str]:
    """`of_catalog` are those that can play, if this is a catalogue."""
    if policies is None:
        return ["thompson", "uniform" if of_catalog else "wait"]
    names, known = (
        [policies] if isinstance(policies, str) else list(dict.fromkeys(policies)),
        of_catalog or OFFLINE_POLICIES,
    )
    for name in names:
        if name not in known:
            where = " for this catalogue" if of_catalog else ""
            raise InputError(f"There is no policy {name!r}{where}. Choose from: {', '.join(known)}.")
    return names


def _kind_of(scenario: Mapping[str, Any]) -> type[Scenario | FunnelScenario]:
    arms = scenario.get("arms")
    fields = (
        {field for arm in arms if isinstance(arm, Mapping) for field in arm}
        if isinstance(arms, list | tuple)
        else set()
    )
    if {"candidates", "score"} & scenario.keys() or {"features", "from", "until", "weight"} & fields:
        return CatalogScenario
    return FunnelScenario if "signals" in scenario else Scenario


def require_slates(policies: Iterable[str]) -> None:
    for name in policies:
        if not OFFLINE_POLICIES[name].fills_slates:
            able = ", ".join(other for other, policy in OFFLINE_POLICIES.items() if policy.fills_slates)
            raise InputError(f"The policy {name} cannot fill slates. Choose from: {able}.")


def in_fractions(progress: Progress | None, whole: int) -> Callable[[float], None] | None:
    return (lambda done: progress(done / whole)) if progress else None
