"""Taking in what `afterpull import` has made of a log. It comes in parts, and counts from one last commit."""

import binascii
from base64 import b64decode
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import orjson

from afterpull_policies.decide.thompson import posterior_beliefs
from afterpull_policies.evidence.evidence import Evidence

from ..commit.clock import to_text
from ..commit.transaction import Transaction
from ..schema import limits
from ..schema.imports import Import, Imports, NewImport, Part, Upload
from ..schema.problems import Problem, invalid_field, missing_parts, unknown_experiment, unknown_import
from ..store.experiment import Experiment, StoredImport
from ..store.imports import Uploaded, decode_history, decode_imported_examples, decode_upload, digest_of, terms_of
from ..store.interface import ABSENT, Cells, Change
from ..store.keys import HISTORIES, IMPORTED_EXAMPLES, NOTES, UPLOAD, UPLOADED
from .define import logged_change, require_taking_imports


class Added(NamedTuple):
    stored: StoredImport
    is_new: bool


def described(stored: StoredImport) -> Import:
    time = to_text(stored.time_ms)
    return {"id": stored.id, "source": stored.source, "rows": stored.rows, "time": time, "key": stored.key}


def listing(experiment: Experiment, notes: Cells) -> Imports:
    return {"imports": list(map(described, experiment.imports)), "upload": _upload_in(notes)}


def same_as(experiment: Experiment, new: NewImport) -> StoredImport | None:
    """The same file, or another with the same rows."""
    return next((it for it in experiment.imports if it.id == new.id or it.digest == new.digest), None)


async def add_part(home: Transaction, name: str, part: Part) -> Upload:
    """Work for a lane. An experiment has one upload at a time, so those that are given up take bounded room."""
    _require_room(home.experiment, name)
    try:
        data = b64decode(part.data, validate=True)
    except (binascii.Error, ValueError):
        raise invalid_field("data", "it is not base64.") from None
    notes = (await home.read({NOTES: [UPLOADED]}))[NOTES]
    parts = upload["parts"] if (upload := _upload_in(notes)) and upload["digest"] == part.digest else 0
    if part.number > parts:
        raise missing_parts()
    upload = Upload(digest=part.digest, parts=max(parts, part.number + 1))
    change = Change(drop=[] if parts else [UPLOAD])
    change.expect[NOTES][UPLOADED] = notes.get(UPLOADED, ABSENT)
    change.put[NOTES][UPLOADED], change.put[UPLOAD][f"{part.number:03d}"] = orjson.dumps(upload), data
    await home.commit(change)
    return upload


def checked(experiment: Experiment, new: NewImport, parts: Cells) -> Uploaded:
    """It is fitted once here, since a history that cannot be fitted would fail every select."""
    if digest_of(whole := b"".join(parts[number] for number in sorted(parts))) != new.digest:
        raise missing_parts()
    try:
        uploaded = decode_upload(whole)
        _require_terms(experiment, uploaded)
        named, arms = decode_history(uploaded.history), len(experiment.live)
        histories = [named.of(experiment.definition.live_columns)]
        evidence = replace(Evidence.empty(experiment.rules, arms), histories=histories)
        if uploaded.examples:
            decode_imported_examples(uploaded.examples, named, experiment)
        is_sound = np.isfinite(posterior_beliefs(evidence, np.random.default_rng(0)).draws).all()
    except Problem:
        raise
    except Exception as error:  # the bytes may be anything
        raise _unusable() from error
    if not (is_sound and 0 < uploaded.rows < 2**53):
        raise _unusable()
    return uploaded


async def add(home: Transaction, name: str, new: NewImport, uploaded: Uploaded, key: str | None) -> Added:
    """Work for the home's lane."""
    if home.experiment and (known := same_as(home.experiment, new)):
        return Added(known, is_new=False)
    current = _require_room(home.experiment, name)
    _require_terms(current, uploaded)
    facts = {"rows": uploaded.rows, "time_ms": home.clock.now_ms(), "key": key, "has_examples": bool(uploaded.examples)}
    stored = StoredImport.model_validate(new.model_dump() | facts | {"until_ms": uploaded.until_ms})
    change = _with_imports(
        home, current, sorted([*current.imports, stored], key=lambda it: it.until_ms or it.time_ms), key
    )
    change.put[HISTORIES][new.digest] = uploaded.history
    if uploaded.examples:
        change.put[IMPORTED_EXAMPLES][new.digest] = uploaded.examples
    change.drop.append(UPLOAD)
    change.remove[NOTES] = [UPLOADED]
    await home.commit(change)
    return Added(stored, is_new=True)


async def remove(home: Transaction, name: str, import_id: str, key: str | None) -> None:
    """Work for the home's lane."""
    if (current := home.experiment) is None:
        raise unknown_experiment(name)
    if not (gone := [it.digest for it in current.imports if it.id == import_id]):
        raise unknown_import()
    change = _with_imports(home, current, [it for it in current.imports if it.id != import_id], key)
    change.remove |= {HISTORIES: gone, IMPORTED_EXAMPLES: gone}
    await home.commit(change)


def _with_imports(home: Transaction, current: Experiment, imports: list[StoredImport], key: str | None) -> Change:
    contextual = current.contextual or any(it.has_examples for it in imports)
    revised = current.changed({"imports": imports, "contextual": contextual, "version": current.version + 1})
    sources = [it.source for it in current.imports], [it.source for it in imports]
    return logged_change(home, revised, {"imports": sources}, key)


def _upload_in(notes: Cells) -> Upload | None:
    upload: Upload | None = orjson.loads(notes.get(UPLOADED, b"null"))
    return upload


def _require_room(experiment: Experiment | None, name: str) -> Experiment:
    if experiment is None:
        raise unknown_experiment(name)
    require_taking_imports(experiment.definition.policy)
    if len(experiment.imports) >= limits.IMPORTS:
        raise Problem("invalid", f"An experiment takes {limits.IMPORTS} imports. Remove one, or join the logs.")
    return experiment


def _require_terms(experiment: Experiment, uploaded: Uploaded) -> None:
    if uploaded.terms != terms_of(experiment.definition):
        raise Problem(
            "conflict",
            "The log was read for another definition of the experiment, or by another release. Import it again.",
        )


def _unusable() -> Problem:
    return Problem("invalid", "The parts are not what `afterpull import` makes of a log. Nothing was imported.")
