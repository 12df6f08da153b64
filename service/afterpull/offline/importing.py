"""Giving a running experiment a head start from a log. The log is fitted here, and the service gets only the result."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.evidence.rules import Rules, Unreported
from afterpull_policies.evidence.signals import LONG, SHORT
from afterpull_policies.offline.history import Column, Lesson, lesson_of

from ..client import Client
from ..schema import limits
from ..schema.problems import InputError
from ..store.experiment import Experiment, StoredDefinition
from ..store.imports import NamedHistory, digest_of, encode_upload
from . import signals
from .options import LogOptions
from .reading import Reading, read_log
from .simulating import Progress

_NAMED = 5
_YEAR_2000 = 946_684_800  # earlier times are taken to be mere counts
_SHARE_OF_FITTING = 0.9  # of the progress


@dataclass(frozen=True)
class Imported:
    id: str
    rows: int
    is_new: bool
    notes: list[str]


def import_log(
    client: Client,
    name: str,
    log: Any,
    columns: Mapping[str, str],
    *,
    unreported: Unreported | None = None,
    time_format: str | None = None,
    progress: Progress = lambda fraction: None,
) -> Imported:
    """`columns` are by role, and an export needs none. Nothing counts until all of it has been taken."""
    definition, listed = StoredDefinition.model_validate(client.get_experiment(name)), client.imports(name)
    path = Path(log) if isinstance(log, str | PathLike) else None
    file_id = path and _id_of(path)
    if known := next((it for it in listed["imports"] if it["id"] == file_id), None):
        return Imported(known["id"], known["rows"], is_new=False, notes=[])
    reading = read_log(log, columns, options_for(definition, columns, unreported, time_format))
    with threadpool_limits(1):
        lesson, notes = lesson_for(definition, reading, lambda it: progress(it * _SHARE_OF_FITTING))
    named = NamedHistory(definition.live_columns if definition.catalog else list(reading.log.arm_names), lesson.history)
    upload = encode_upload(definition, len(reading.log), _until_ms(reading), named, lesson.sample)
    digest, known_ids = digest_of(upload), {it["id"] for it in listed["imports"]}
    sent = unfinished["parts"] if (unfinished := listed["upload"]) and unfinished["digest"] == digest else 0
    for number, start in enumerate(starts := range(0, len(upload), limits.IMPORT_PART_BYTES)):
        if number >= sent:
            part = b64encode(upload[start : start + limits.IMPORT_PART_BYTES]).decode()
            client.add_import_part(name, digest=digest, number=number, data=part)
        progress((1 - _SHARE_OF_FITTING) / len(starts))
    source = path.name.encode(errors="replace").decode()[: limits.ID_LENGTH] if path else "a table"
    added = client.add_import(name, id=file_id or digest, digest=digest, source=source)
    return Imported(added["id"], added["rows"], added["id"] not in known_ids, notes)


def lesson_for(
    definition: StoredDefinition, reading: Reading, progress: Callable[[float], None] | None = None
) -> tuple[Lesson, list[str]]:
    """And what its user should be told."""
    rules, log = Experiment.new("", definition.model_dump(), 0, "", "").rules, reading.log
    notes = [*reading.notes, *([] if definition.catalog else _of_arms(definition, reading))]
    columns = {signal: it for signal, it in _columns(reading, rules, notes) if (it.amount > 0).any()}
    if not columns:
        raise InputError("The log has no reward above 0, so there is nothing to learn from it. Nothing was imported.")
    if reading.outside_window:
        notes.append(f"{reading.outside_window:,} long rewards came after the experiment's window, and do not count.")
    if LONG in columns and columns[LONG].delay is None:
        notes.append("The log teaches no delay of the long reward. That takes --time, and --long-time or --delay.")
    end = reading.end
    if "time" not in reading.columns:
        log, end = replace(log, time=log.time * rules.window / len(log)), rules.window
    kinds = {"is_catalog": definition.catalog, "has_propensities": "propensity" in reading.columns}
    return lesson_of(log, columns, rules, end, progress=progress, **kinds), notes


def _until_ms(reading: Reading) -> int | None:
    return round((reading.start + reading.log.time[-1]) * 1000) if reading.start > _YEAR_2000 else None


def _id_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def options_for(
    definition: StoredDefinition,
    columns: Mapping[str, str],
    unreported: Unreported | None = None,
    time_format: str | None = None,
) -> LogOptions:
    """An export's delays run until each reward was posted, which the grace allows for."""
    is_export = not columns
    window = definition.window_seconds + definition.grace_seconds * is_export
    return LogOptions(
        unreported=unreported or (None if is_export else definition.unreported),
        short_max=definition.short_max,
        long_max=definition.long_max,
        window=window if is_export or "time" in columns else None,
        cap_rewards=definition.cap_rewards,
        time_format=time_format,
        imported_into="catalog" if definition.catalog else "arms",
    )


def _columns(reading: Reading, rules: Rules, notes: list[str]) -> Iterator[tuple[int, Column]]:
    log, roles = reading.log, reading.columns

    def dated(delay: Any, *timed_by: str) -> Any:
        """Without times, a delay counts rows, which say nothing of seconds."""
        return np.minimum(delay, rules.window) if "time" in roles and roles.keys() & timed_by else None

    if "short" in roles:
        yield SHORT, Column(log.short, dated(log.short_delay, signals.TIME + "short", signals.DELAY + "short"))
    if "long" in roles:
        yield LONG, Column(log.long, dated(log.delay, "delay", "long_time"))
    for terms, amount, delay in log.signals:
        if terms.name in rules.numbers:
            scaled = np.minimum(amount * terms.max / rules.maxima[signal := rules.numbers[terms.name]], 1)
            timed_by = signals.TIME + terms.name, signals.DELAY + terms.name, "signals"
            yield signal, Column(scaled, dated(delay, *timed_by), terms.since)
        elif "signals" in roles:
            notes.append(f"The experiment has no signal {terms.name!r}, so that is left out.")
        else:
            raise InputError(f"The experiment has no signal {terms.name!r}. Add it to its signals first.")


def _of_arms(definition: StoredDefinition, reading: Reading) -> Iterator[str]:
    logged, live = reading.log.arm_names, set(definition.arms)
    if len(logged) > limits.ARMS_EVER:
        raise InputError(f"The log has {len(logged):,} arms. Past {limits.ARMS_EVER:,}, import it into a catalogue.")
    if live.isdisjoint(logged):
        raise InputError(
            f"None of the log's arms ({_some(list(logged))}) is one of the experiment's ({_some(definition.arms)}). "
            "Nothing was imported."
        )
    if others := [arm for arm in logged if arm not in live]:
        yield f"The experiment lacks {_some(others)}. An arm gets its history if it is added."
    if unknown := sorted(live.difference(logged)):
        yield f"The log says nothing of {_some(unknown)}."


def _some(arms: list[str]) -> str:
    return ", ".join(map(repr, arms[:_NAMED])) + f" and {len(arms) - _NAMED:,} more" * (len(arms) > _NAMED)
