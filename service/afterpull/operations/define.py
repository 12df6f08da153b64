"""Creating, changing and deleting an experiment. Each function is a step for `View.attempt`."""

from typing import NamedTuple

from ..engine import upkeep
from ..engine.view import View
from ..schema import limits
from ..schema.definition import Definition
from ..schema.problems import Problem, unknown_experiment
from ..storage.experiment import Experiment
from ..storage.keys import EXPERIMENT, ROSTERS, STATE
from ..storage.store import HEAD, Change


class Defined(NamedTuple):
    experiment: Experiment
    created: bool


async def define(view: View, name: str, definition: Definition, if_match: str | None, revise: bool) -> Defined:
    while await upkeep.sweep_remains(view):
        pass
    current = view.experiment
    _require_match(current, if_match)
    if current is None:
        return Defined(await _create(view, name, definition), True)
    if current.name != name:
        raise Problem("conflict", f"The name {name!r} hashes like that of {current.name!r}. Choose another.")
    if not revise or not definition.differences(current.definition):
        return Defined(current, False)
    revised = current.revised(definition, started=bool(view.tallies and view.tallies.totals.any()))
    change = _storing(revised)
    change.put[HEAD][STATE] = view.state.carried(current, revised).model_dump_json().encode()
    await view.commit(change)
    return Defined(revised, False)


async def delete(view: View, name: str, if_match: str | None) -> None:
    """From this commit on the experiment is gone. Its remains are swept afterwards."""
    if view.experiment is None:
        raise unknown_experiment(name)
    _require_match(view.experiment, if_match)
    await view.commit(Change(remove={HEAD: [EXPERIMENT]}))


async def _create(view: View, name: str, definition: Definition) -> Experiment:
    spaces = await view.call(view.store.spaces)
    if len(spaces) >= limits.EXPERIMENTS and view.space not in spaces:
        raise Problem("invalid", f"A store holds at most {limits.EXPERIMENTS} experiments. Delete one first.")
    # Listed before, in case this worker dies, and after, in case upkeep saw the space empty in between.
    await view.call(lambda: view.store.enlist(view.space, True))
    experiment = Experiment.new(name, definition, view.clock.now_ms())
    await view.commit(_storing(experiment))
    await view.call(lambda: view.store.enlist(view.space, True))
    return experiment


async def delist_if_vacant(view: View) -> None:
    if view.is_vacant:
        await view.call(lambda: view.store.enlist(view.space, False))
        await view.read({})
        if not view.is_vacant:
            await view.call(lambda: view.store.enlist(view.space, True))


def _storing(experiment: Experiment) -> Change:
    change = Change()
    change.put[HEAD][EXPERIMENT] = experiment.model_dump_json().encode()
    change.put[ROSTERS][str(experiment.roster)] = experiment.live.astype("<u2").tobytes()
    return change


def _require_match(current: Experiment | None, if_match: str | None) -> None:
    if if_match is None:
        return
    if current is None or not {"*", current.etag}.intersection(tag.strip() for tag in if_match.split(",")):
        raise Problem(
            "precondition_failed", "If-Match is not the experiment's current ETag. GET it again and redo the change."
        )
