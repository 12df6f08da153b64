"""Creating, changing and deleting an experiment. Each public coroutine is work for a lane."""

import logging
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError

from ..commit import remains
from ..commit.clock import to_text
from ..commit.copies import storing
from ..commit.transaction import StaleError, Transaction
from ..schema import limits
from ..schema.definition import KEPT_BY_PUT, PATCHABLE, PUTTABLE, Definition, SignalTerms
from ..schema.problems import Problem, invalid, invalid_field, unknown_experiment
from ..store.experiment import Experiment
from ..store.interface import ABSENT, COMMITS, HEAD, Change
from ..store.keys import CHANGES, EXPERIMENT, SHARDS, STATE

log = logging.getLogger("afterpull")
_WEAK = "W/"
_PATCHABLE_BEFORE_PULLS = tuple(field for field in Definition.model_fields if field != "catalog")


class Conditions(NamedTuple):
    """Who asks for a change, and on what conditions."""

    key: str | None = None  # names the caller's key without revealing it
    if_match: str | None = None
    if_none_match: str | None = None


class Defined(NamedTuple):
    experiment: Experiment
    created: bool


def definition_of(experiment: Experiment) -> Definition:
    return Definition.model_validate(experiment.definition.known_fields())


async def put(
    transaction: Transaction, name: str, definition: Definition, conditions: Conditions, revise: bool
) -> Defined:
    while await remains.sweep_remains(transaction):
        pass
    current = transaction.experiment
    _require_conditions(current, conditions)
    if current is None:
        return Defined(await _create(transaction, name, definition, conditions), True)
    if current.name != name:
        raise Problem("conflict", f"The name {name!r} hashes like that of {current.name!r}. Choose another.")
    if not revise:
        return Defined(current, False)
    fields = definition.model_dump(exclude=set(KEPT_BY_PUT) - definition.model_fields_set)
    if "unreported" in definition.derived:  # it cannot change, and its default may have
        del fields["unreported"]
    if "refund_seconds" not in definition.derived:
        current = _with_refund_seconds_set(current)
    elif not current.refund_seconds_is_unset:
        del fields["refund_seconds"]
    remedy = "Send the whole definition, or change other fields with PATCH."
    return Defined(await _revise(transaction, current, fields, PUTTABLE, remedy, conditions), False)


async def patch(transaction: Transaction, name: str, fields: Mapping[str, Any], conditions: Conditions) -> Experiment:
    if (current := transaction.experiment) is None:
        raise unknown_experiment(name)
    _require_conditions(current, conditions)
    allowed = PATCHABLE if _has_pulls(transaction) or current.imports else _PATCHABLE_BEFORE_PULLS
    remedy = "Remove its imports first." if current.imports and not _has_pulls(transaction) else "Use a new name."
    if "signals" in fields:
        fields = {**fields, "signals": _patched_signals(current, fields["signals"])}
    if holdout := fields.get("holdout"):  # a new share must not take the control arm away
        fields = {**fields, "holdout": {"arm": (old := current.definition.holdout) and old.arm} | holdout}
    if "refund_seconds" in fields:
        current = _with_refund_seconds_set(current)
    elif current.refund_seconds_is_unset and fields.get("retention_seconds") not in (
        None,
        current.definition.retention_seconds,
    ):
        fields = {**fields, "refund_seconds": 0.0}
    return await _revise(transaction, current, fields, allowed, remedy, conditions)


async def delete(transaction: Transaction, name: str, conditions: Conditions) -> None:
    """From this commit on the experiment is gone. Its remains are swept afterwards."""
    if transaction.experiment is None:
        raise unknown_experiment(name)
    _require_conditions(transaction.experiment, conditions)
    await transaction.commit(Change(remove={HEAD: [EXPERIMENT]}))
    log.info("The experiment %r was deleted, with the key %s.", name, conditions.key)


async def mark(transaction: Transaction, *, contextual: bool) -> None:
    """Note that pulls are about to be made. Once `contextual`, every pull is an example for the context model."""
    if (current := transaction.experiment) and not (current.started and current.contextual >= contextual):
        marked = current.changed({"started": True, "contextual": current.contextual or contextual})
        await transaction.commit(_storing(transaction, marked))
        await transaction.refresh()


async def stop(transaction: Transaction, judged: Experiment, stopped: dict[str, str]) -> None:
    """Have just these arms stopped, unless the guardrails or the stops have changed since they were `judged`."""
    current = transaction.experiment
    if current and _terms_of_stops(current) == _terms_of_stops(judged):
        revised = current.changed({"stopped": stopped, "version": current.version + 1})
        await transaction.commit(logged_change(transaction, revised, {}, key=None))
        log.warning("The arms of %r that guardrails have stopped are now: %s.", current.name, stopped or "none")


def require_taking_imports(policy: str) -> None:
    """`uniform` has no use for them yet, but is often the first stage of an experiment."""
    if policy not in ("thompson", "uniform"):
        raise Problem("invalid", f"The policy {policy} learns only from its own pulls. Only thompson can use imports.")


def _terms_of_stops(experiment: Experiment) -> object:
    return experiment.generation, experiment.rules.guardrails, experiment.stopped


async def _create(transaction: Transaction, name: str, definition: Definition, conditions: Conditions) -> Experiment:
    space = transaction.space
    spaces = await space.all_spaces()
    if len(spaces) >= limits.EXPERIMENTS and space.name not in spaces:
        raise Problem("invalid", f"A store holds at most {limits.EXPERIMENTS} experiments. Delete one first.")
    salt, generation = secrets.token_hex(16), secrets.token_hex(4)
    experiment = Experiment.new(name, definition.model_dump(), transaction.clock.now_ms(), salt, generation)
    experiment = experiment.changed({"refund_seconds_is_unset": "refund_seconds" in definition.derived})
    # Listed before, in case this worker dies, and after, in case upkeep saw the space empty in between.
    await space.enlist(True)
    await transaction.commit(_storing(transaction, experiment))
    await space.enlist(True)
    log.info("The experiment %r was created, with the key %s.", name, conditions.key)
    return experiment


async def _revise(
    transaction: Transaction,
    current: Experiment,
    fields: Mapping[str, Any],
    allowed: tuple[str, ...],
    remedy: str,
    conditions: Conditions,
) -> Experiment:
    old = current.definition.known_fields()
    changes = {field: value for field, value in fields.items() if value != old[field]}
    if not changes:
        if current is not transaction.experiment:  # `refund_seconds` has been set, to the value that it had
            await transaction.commit(_storing(transaction, current))
        return current
    if fixed := [field for field in changes if field not in allowed]:
        stored = ", ".join(f"{field} (now {old[field]!r})" for field in fixed)
        raise Problem(
            "conflict",
            f"Cannot change {stored}: the evidence depends on it. Only {', '.join(allowed)} may change. {remedy}",
        )
    try:
        Definition.model_validate(old | changes)
    except ValidationError as error:
        raise invalid(error.errors()) from None

    if current.imports and "policy" in changes:
        require_taking_imports(changes["policy"])
    now_ms, started = transaction.clock.now_ms(), _has_pulls(transaction)
    if (started or current.imports) and "signals" in changes:
        _require_same_signals(old["signals"], changes["signals"])
        changes["signals"] = old["signals"] | changes["signals"]  # so that each keeps its number
    if started and changes.get("shards", limits.SHARDS) < current.definition.shards:
        raise Problem("conflict", f"Cannot lower shards (now {current.definition.shards}): each of them holds pulls.")
    revised = current.revised(changes, now_ms, started)
    if len(revised.columns) > limits.ARMS_EVER:
        raise invalid_field("arms", f"an experiment can have {limits.ARMS_EVER} arms over its life. Start a new one.")
    change = logged_change(transaction, revised, {it: (old[it], new) for it, new in changes.items()}, conditions.key)
    if not started:  # and none may slip in before this commit
        change.expect[HEAD][COMMITS] = (await transaction.space.read({HEAD: [COMMITS]}))[HEAD].get(COMMITS, ABSENT)
        await transaction.read_with_totals({})
        if _has_pulls(transaction):
            raise StaleError
    await transaction.commit(change)
    log.info("The experiment %r had its %s changed, with the key %s.", current.name, ", ".join(changes), conditions.key)
    return revised


def logged_change(
    home: Transaction, revised: Experiment, fields: dict[str, tuple[Any, Any]], key: str | None
) -> Change:
    """The change that stores the next version, with the policy's state for it and its entry in the change log."""
    current, state, change = home.experiment, home.head.state, _storing(home, revised)
    assert current
    # What one policy or objective has eliminated says nothing of another.
    is_new = {"policy", "kappa"} & fields.keys()
    change.put[HEAD][STATE] = (state.restarted(revised) if is_new else state.carried(current, revised)).encode()
    if current.stopped != revised.stopped:
        fields = fields | {"stopped": (current.stopped, revised.stopped)}
    entry = {"time": to_text(home.clock.now_ms()), "key": key, "fields": fields}
    change.put[CHANGES][f"{revised.version:010d}"] = orjson.dumps(entry)
    change.remove[CHANGES] = [f"{revised.version - limits.CHANGES_KEPT:010d}"]
    return change


def _patched_signals(current: Experiment, named: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Signals and fields that are not named stay as they are."""
    old = current.definition.known_fields()["signals"]
    return {**old, **{name: old.get(name, SignalTerms().model_dump()) | fields for name, fields in named.items()}}


def _require_same_signals(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    for name, terms in old.items():
        if name not in new:
            raise Problem(
                "conflict",
                f"Cannot remove the signal {name!r}: pulls may have it. Clear its value and its guardrails instead.",
            )
        if new[name]["max"] != terms["max"]:
            raise Problem(
                "conflict",
                f"Cannot change the max of {name!r} (now {terms['max']:g}): the evidence depends on it. Add another.",
            )


def _with_refund_seconds_set(experiment: Experiment) -> Experiment:
    return experiment.changed({"refund_seconds_is_unset": False}) if experiment.refund_seconds_is_unset else experiment


def _has_pulls(transaction: Transaction) -> bool:
    experiment = transaction.experiment
    return bool((experiment and experiment.started) or transaction.cache.totals["served"].any())


def _storing(home: Transaction, experiment: Experiment) -> Change:
    change = storing(experiment, home.experiment, home.clock.now_ms())
    if experiment.definition.shards > home.head.most_shards:
        change.put[HEAD][SHARDS] = b"%d" % experiment.definition.shards
    return change


def _require_conditions(current: Experiment | None, conditions: Conditions) -> None:
    matching = {"*", current.etag} if current else set()
    if conditions.if_match is not None and matching.isdisjoint(tags := _tags(conditions.if_match)):
        if any(tag.startswith(_WEAK) for tag in tags):
            raise Problem(
                "precondition_failed",
                "If-Match has a weak ETag, which never matches. A proxy that compresses answers puts the W/ before it. "
                "Send the ETag without the W/.",
            )
        raise Problem(
            "precondition_failed", "If-Match is not the experiment's current ETag. GET it again and redo the change."
        )
    if any(tag.removeprefix(_WEAK) in matching for tag in _tags(conditions.if_none_match or "")):
        raise Problem("precondition_failed", "The experiment exists already, and If-None-Match forbids changing it.")


def _tags(header: str) -> list[str]:
    return [tag.strip() for tag in header.split(",")]
