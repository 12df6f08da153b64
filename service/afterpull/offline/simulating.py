"""Finding a scenario, simulating it, and writing a run of it as a log."""

import csv
import math
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.environment import Environment
from afterpull_policies.offline.scenario import Scenario
from afterpull_policies.offline.simulate import Simulation, Simulator, simulate_policy

from ..operations.rows import as_cell_text
from ..schema.problems import InputError, explain

World: TypeAlias = str | PathLike[str] | Mapping[str, Any] | Environment
Progress: TypeAlias = Callable[[float], None]

SCENARIOS = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.json"))}
MOST_CELLS = 200_000  # runs × arms


def simulate(
    scenario: World,
    policies: Iterable[str],
    *,
    runs: int = 100,
    seed: int = 0,
    exact: bool = False,
    upload_every: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Simulation]:
    """Each policy's regret over seeded runs.

    `scenario` is a built-in name, a JSON file, its content as a mapping, or an `Environment` of your own.
    `exact` has the paper's policies look at the evidence anew in every round, which is a few times slower.
    `upload_every` posts long rewards in bulk, once in that many rounds.
    `progress` is called with each further fraction of the work that is done.
    """
    environment, names = environment_of(scenario), known_policies(policies)
    if not 1 <= runs <= (most := MOST_CELLS // len(environment.arm_names)):
        raise InputError(f"runs must be between 1 and {most} for this many arms.")
    if upload_every is not None and upload_every < 1:
        raise InputError("upload_every must be at least 1 round.")
    advance = in_fractions(progress, environment.rounds * len(names))
    return {name: simulate_policy(environment, name, runs, seed, exact, advance, upload_every) for name in names}


def write_log(
    environment: Environment, policy: str, seed: int, exact: bool, upload_every: int | None, path: Path
) -> None:
    """One run, with every reward that ever comes within the window."""
    names = [as_cell_text(name) for name in environment.arm_names]
    silence = 0 if silence_is_zero(environment.unreported) else None
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["round", "arm", "propensity", "short", "long", "delay"])
        for stretch in Simulator(environment, policy, 1, seed, exact=exact, upload_every=upload_every).stretches():
            rows = zip(
                *(column[:, 0].tolist() for column in (stretch.arms, stretch.propensities, *stretch.posted)),
                strict=True,
            )
            for number, (arm, propensity, short, long, delay) in enumerate(rows, stretch.first_round):
                late = (silence, None) if math.isnan(long) else (long, int(delay))
                writer.writerow([number, names[arm], propensity, silence if math.isnan(short) else short, *late])


def environment_of(scenario: World) -> Environment:
    if not isinstance(scenario, str | PathLike | Mapping):
        return scenario
    try:
        if isinstance(scenario, Mapping):
            return Scenario.model_validate(scenario)
        path = Path(scenario)
        if not path.is_file() and (path := SCENARIOS.get(str(scenario), path)) not in SCENARIOS.values():
            raise InputError(f"{scenario} is neither a file nor a built-in scenario: {', '.join(SCENARIOS)}.")
        return Scenario.model_validate_json(path.read_text("utf-8-sig"))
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


def in_fractions(progress: Progress | None, whole: int) -> Callable[[int], None] | None:
    return (lambda done: progress(done / whole)) if progress else None
