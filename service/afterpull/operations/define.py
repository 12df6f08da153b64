"""Creating, changing and deleting an experiment. Each public function is work for a lane."""

import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from afterpull_policies.evidence.rules import STEP_SCALE_PER_ARM

from ..engine import upkeep
from ..engine.transaction import Transaction
from ..schema import limits
from ..schema.definition import CHANGEABLE, Definition
from ..schema.problems import Problem, unknown_experiment
from ..storage.experiment import Experiment, Sides
from ..storage.keys import EXPERIMENT, ROSTERS, STATE
from ..storage.roster import encode_roster
from ..storage.store import HEAD, Change


class Defined(NamedTuple):
    experiment: Experiment
    created: bool


def definition_of(experiment: Experiment) -> Definition:
    return Definition.model_validate(experiment.definition.known_fields())


async def define(
    transaction: Transaction, name: str, definition: Definition, if_match: str | None, revise: bool
) -> Defined:
    while await upkeep.sweep_remains(transaction):
        pass
    current = transaction.experiment
    _require_match(current, if_match)
    if current is None:
        return Defined(await _create(transaction, name, definition), True)
    if current.name != name:
        raise Problem("conflict", f"The name {name!r} hashes like that of {current.name!r}. Choose another.")
    changes = definition.model_dump(include=set(definition.differences(definition_of(current))))
    if not revise or not changes:
        return Defined(current, False)
    if fixed := [field for field in changes if field not in CHANGEABLE]:
        stored = ", ".join(f"{field} (now {getattr(current.definition, field)!r})" for field in fixed)
        raise Problem(
            "conflict",
            f"Cannot change {stored}: the evidence depends on it. Only {', '.join(CHANGEABLE)} may change. "
            "Send the whole definition, or use a new name.",
        )
    revised = _revised(current, changes, started=bool(transaction.cache.totals["served"].any()))
    change = _storing(revised)
    change.put[HEAD][STATE] = transaction.head.state.carried(current, revised).encode()
    await transaction.commit(change)
    return Defined(revised, False)


async def delete(transaction: Transaction, name: str, if_match: str | None) -> None:
    """From this commit on the experiment is gone. Its remains are swept afterwards."""
    if transaction.experiment is None:
        raise unknown_experiment(name)
    _require_match(transaction.experiment, if_match)
    await transaction.commit(Change(remove={HEAD: [EXPERIMENT]}))


async def _create(transaction: Transaction, name: str, definition: Definition) -> Experiment:
    space = transaction.space
    spaces = await space.all_spaces()
    if len(spaces) >= limits.EXPERIMENTS and space.name not in spaces:
        raise Problem("invalid", f"A store holds at most {limits.EXPERIMENTS} experiments. Delete one first.")
    columns: list[str | None] = [*definition.arms]
    fields = {
        "name": name,
        "definition": definition.model_dump(),
        "created_ms": transaction.clock.now_ms(),
        "salt": secrets.token_hex(16),
        "generation": secrets.token_hex(4),
        "sides": _new_sides(columns) if definition.holdout else None,
        "columns": columns,
        "longest_delay": definition.window_seconds + definition.grace_seconds,
        "step_scale": STEP_SCALE_PER_ARM * len(definition.arms),
    }
    # Listed before, in case this worker dies, and after, in case upkeep saw the space empty in between.
    await space.enlist(True)
    await transaction.commit(_storing(experiment := Experiment.model_validate(fields)))
    await space.enlist(True)
    return experiment


def _revised(current: Experiment, changes: Mapping[str, Any], started: bool) -> Experiment:
    definition = current.definition.changed(changes)
    columns = [*current.columns, *(arm for arm in definition.arms if arm not in current.column_of)]
    added = list(range(len(current.columns), len(columns))) if started else []
    sides = current.sides
    if "holdout" in changes:
        # Lift compares sides that ran side by side, so another holdout starts afresh.
        sides = _new_sides(columns) if definition.holdout else None
    if len(columns) > limits.ARMS_EVER:
        raise Problem(
            "invalid", f"arms: an experiment can have {limits.ARMS_EVER} arms over its life. Start a new one."
        )
    return current.changed(
        {
            "definition": definition,
            "version": current.version + 1,
            "roster": current.roster + ("arms" in changes),
            "columns": columns,
            "added_later": current.added_later + added,
            "sides": sides,
        }
    )


def _new_sides(columns: list[str | None]) -> Sides:
    columns += [None, None]
    return Sides(control=len(columns) - 2, treated=len(columns) - 1)


def _storing(experiment: Experiment) -> Change:
    change = Change()
    change.put[HEAD][EXPERIMENT] = experiment.encode()
    change.put[ROSTERS][str(experiment.roster)] = encode_roster(experiment.live)
    return change


def _require_match(current: Experiment | None, if_match: str | None) -> None:
    if if_match is None:
        return
    if current is None or not {"*", current.etag}.intersection(tag.strip() for tag in if_match.split(",")):
        raise Problem(
            "precondition_failed", "If-Match is not the experiment's current ETag. GET it again and redo the change."
        )
