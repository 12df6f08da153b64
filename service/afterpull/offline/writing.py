"""Writing one run of a scenario as a log."""

import csv
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from afterpull_policies.arrays import Floats
from afterpull_policies.evidence.rules import silence_is_zero
from afterpull_policies.offline.catalog import CatalogScenario
from afterpull_policies.offline.catalog_simulator import CatalogSimulator
from afterpull_policies.offline.environment import Environment, Rewards, further_signals
from afterpull_policies.offline.simulator import Simulator

from ..export.rows import as_cell_text
from ..schema.problems import InputError

_MOST_CANDIDATES = 400_000  # in a whole log, which then takes about 60 MB


class _Pulls(NamedTuple):
    """Those of some consecutive rounds."""

    first_round: int
    arms: Sequence[str]
    propensities: Floats
    posted: Rewards
    contexts: Sequence[Mapping[str, Any]] | None  # by round
    of_catalog: Sequence[tuple[str, str | None]] = ()  # the arm's features, and the candidates


def write_log(
    environment: Environment, policy: str, seed: int, exact: bool, upload_every: int | None, path: Path
) -> None:
    """With every reward that ever comes within the window. Any slot, features, signals and candidates come last."""
    silence, slots = 0 if silence_is_zero(environment.unreported) else None, len(getattr(environment, "slots", ()))
    features = sorted({name for segment in getattr(environment, "contexts", ()) for name in segment.context})
    signals = [it.name for it in further_signals(environment)]
    columns = ["round", "arm", "propensity", "short", "long", "delay", *["slot"] * bool(slots), *features]
    columns += [name + ending for name in signals for ending in ("", "_delay")]
    if isinstance(environment, CatalogScenario):
        columns += ["features", "candidates"]
        played = _of_catalog(environment, policy, seed, upload_every)
    else:
        played = _of_listed_arms(environment, policy, seed, exact, upload_every)
    if (commonest := Counter(columns).most_common(1)[0])[1] > 1:
        raise InputError(f"The log would have two columns called {commonest[0]!r}. Rename that feature or signal.")

    def cells(amount: float, delay: float) -> tuple[float | None, int | None]:
        return (silence, None) if math.isnan(amount) else (amount, int(delay))

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for first, arms, propensities, posted, contexts, of_catalog in played:
            numbers = (column.ravel().tolist() for column in (propensities, *posted[:3]))
            rows = zip(arms, *numbers, of_catalog or repeat(()), strict=False)
            for number, (arm, propensity, short, long, delay, last) in enumerate(rows):
                visit, slot = divmod(number, slots or 1)
                further = [cells(*(float(it[number, 0]) for it in posted.signals[name])) for name in signals]
                context = [contexts[visit].get(name) for name in features] if contexts else []
                row = [first + visit, arm, propensity, silence if math.isnan(short) else short, *cells(long, delay)]
                writer.writerow([*row, *[slot] * bool(slots), *context, *chain(*further), *last])


def _of_listed_arms(
    environment: Environment, policy: str, seed: int, exact: bool, upload_every: int | None
) -> Iterator[_Pulls]:
    names = [as_cell_text(name) for name in environment.arm_names]
    simulator = Simulator(environment, policy, 1, seed, exact=exact, upload_every=upload_every)
    for first, arms, propensities, posted, visits in simulator.stretches():
        yield _Pulls(first, [names[arm] for arm in arms.ravel().tolist()], propensities, posted, visits.contexts)


def _of_catalog(world: CatalogScenario, policy: str, seed: int, upload_every: int | None) -> Iterator[_Pulls]:
    """Evenly spaced rounds keep their candidates."""
    every = math.ceil(
        world.rounds * max(len(world.slots), 1) * min(world.candidates, len(world.arms)) / _MOST_CANDIDATES
    )
    for first, offers, positions, probabilities, posted in CatalogSimulator(
        world, policy, seed, upload_every
    ).stretches():
        arms, propensities, last = list[str](), list[float](), list[tuple[str, str | None]]()
        for number, at in enumerate(positions.ravel().tolist()):
            visit, slot = divmod(number, positions.shape[1])
            offer, chances = offers.candidates[visit], probabilities[visit][slot].tolist()
            listed = zip(offer.arms, offer.features, chances, strict=True)
            logged = (
                []
                if (first + visit) % every
                else [{"arm": arm, "features": its, "probability": chance} for arm, its, chance in listed]
            )
            arms.append(as_cell_text(offer.arms[at]))
            propensities.append(chances[at])
            last.append((orjson.dumps(offer.features[at]).decode(), orjson.dumps(logged).decode() if logged else None))
        yield _Pulls(first, arms, np.array(propensities), posted, offers.contexts, last)
