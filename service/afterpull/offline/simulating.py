"""Finding a scenario, simulating it, and writing a run of it as a log."""

import csv
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError
from threadpoolctl import threadpool_limits

from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.description import describe
from afterpull_policies.offline.environment import Environment, further_signals
from afterpull_policies.offline.funnel import FunnelScenario
from afterpull_policies.offline.scenario import Scenario
from afterpull_policies.offline.simulate import Simulation, plays_runs_singly, simulate_policy
from afterpull_policies.offline.simulator import Simulator

from ..export.rows import as_cell_text
from ..schema.problems import InputError, explain

World: TypeAlias = str | PathLike[str] | Mapping[str, Any] | Environment
Progress: TypeAlias = Callable[[float], None]

SCENARIOS = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.json"))}
_DOCUMENT = TypeAdapter(dict[str, Any])
MOST_CELLS = 200_000  # runs × arms
_RUNS, _RUNS_SINGLY = 100, 5


def simulate(
    scenario: World,
    policies: Iterable[str],
    *,
    runs: int | None = None,
    seed: int = 0,
    exact: bool = False,
    upload_every: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Simulation]:
    """Each policy's regret over seeded runs.

    `scenario` is a built-in name, a JSON file, its content as a mapping, or an `Environment` of your own.
    `runs` is 100, or 5 with a guardrail or where `thompson` learns from contexts, since runs are then played singly.
    `exact` has the paper's policies look at the evidence anew in every round, which is a few times slower.
    `upload_every` posts long rewards in bulk, once in that many rounds.
    `progress` is called with each further fraction of the work that is done.
    """
    environment, names = environment_of(scenario), known_policies(policies)
    if getattr(environment, "slots", ()):
        require_slates(names)
    if runs is None:
        runs = _RUNS_SINGLY if any(plays_runs_singly(environment, name) for name in names) else _RUNS
    if not 1 <= runs <= (most := MOST_CELLS // len(environment.arm_names)):
        raise InputError(f"runs must be between 1 and {most} for this many arms.")
    if upload_every is not None and upload_every < 1:
        raise InputError("upload_every must be at least 1 round.")
    advance = in_fractions(progress, environment.rounds * len(names))
    with threadpool_limits(1):  # the matrices are small, so more threads only wait for one another
        found = {name: simulate_policy(environment, name, runs, seed, exact, advance, upload_every) for name in names}
    world = describe(environment)
    if every := upload_every or getattr(environment, "upload_every", None):
        world.sentences.append(f"Long rewards are reported in bulk, once in {every:,} rounds.")
    return {name: replace(result, world=world) for name, result in found.items()}


def write_log(
    environment: Environment, policy: str, seed: int, exact: bool, upload_every: int | None, path: Path
) -> None:
    """One run, with every reward that ever comes within the window. Any slot, features and signals come last."""
    names = [as_cell_text(name) for name in environment.arm_names]
    silence, slots = 0 if silence_is_zero(environment.unreported) else None, len(getattr(environment, "slots", ()))
    features = sorted({name for segment in getattr(environment, "contexts", ()) for name in segment.context})
    signals = [it.name for it in further_signals(environment)]

    columns = ["round", "arm", "propensity", "short", "long", "delay", *["slot"] * bool(slots), *features]
    columns += [name + ending for name in signals for ending in ("", "_delay")]
    if (commonest := Counter(columns).most_common(1)[0])[1] > 1:
        raise InputError(f"The log would have two columns called {commonest[0]!r}. Rename that feature or signal.")

    def cells(amount: float, delay: float) -> tuple[float | None, int | None]:
        return (silence, None) if math.isnan(amount) else (amount, int(delay))

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for first, arms, propensities, posted, visits in Simulator(
            environment, policy, 1, seed, exact=exact, upload_every=upload_every
        ).stretches():
            rows = zip(*(column[:, 0].tolist() for column in (arms, propensities, *posted[:3])), strict=True)
            for number, (arm, propensity, short, long, delay) in enumerate(rows):
                visit, slot = divmod(number, slots or 1)
                further = [cells(*(float(it[number, 0]) for it in posted.signals[name])) for name in signals]
                context = [visits.contexts[visit].get(name) for name in features] if visits.contexts else []
                row = [first + visit, names[arm], propensity, silence if math.isnan(short) else short]
                writer.writerow([*row, *cells(long, delay), *[slot] * bool(slots), *context, *chain(*further)])


def environment_of(scenario: World) -> Environment:
    if not isinstance(scenario, str | PathLike | Mapping):
        return scenario
    try:
        if isinstance(scenario, Mapping):
            return (FunnelScenario if "signals" in scenario else Scenario).model_validate(scenario)
        path = Path(scenario)
        if not path.is_file() and (path := SCENARIOS.get(str(scenario), path)) not in SCENARIOS.values():
            raise InputError(f"{scenario} is neither a file nor a built-in scenario: {', '.join(SCENARIOS)}.")
        return environment_of(_DOCUMENT.validate_json(path.read_text("utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"The scenario is not valid: {explain(error.errors())}") from None
    except UnicodeDecodeError:
        raise InputError(f"{scenario} is not UTF-8 text. Save it as UTF-8.") from None


def known_policies(policies: Iterable[str]) -> list[str]:
    names = [policies] if isinstance(policies, str) else list(dict.fromkeys(policies))
    for name in names:
        if name not in OFFLINE_POLICIES:
            raise InputError(f"There is no policy {name!r}. Choose from: {', '.join(OFFLINE_POLICIES)}.")
    return names


def require_slates(policies: Iterable[str]) -> None:
    for name in policies:
        if not OFFLINE_POLICIES[name].fills_slates:
            able = ", ".join(other for other, policy in OFFLINE_POLICIES.items() if policy.fills_slates)
            raise InputError(f"The policy {name} cannot fill slates. Choose from: {able}.")


def in_fractions(progress: Progress | None, whole: int) -> Callable[[float], None] | None:
    return (lambda done: progress(done / whole)) if progress else None
