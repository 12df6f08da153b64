"""From a log's columns of candidates, and of the features of the arms that it showed, to what a policy is offered."""

from collections.abc import Sequence

import numpy as np
import orjson
import polars as pl
from pydantic import TypeAdapter, ValidationError

from afterpull_policies.arrays import Ints
from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.contexts import NO_FEATURES
from afterpull_policies.offline.log import LoggedCandidates, LoggedOffer

from ..schema.candidates import CheckedCandidates
from ..schema.problems import InputError, explain
from .features import objects_in
from .source import ROW, Table

EXPORTED = ("catalog", "features", "candidates")
_CANDIDATES: TypeAdapter[Candidates] = TypeAdapter(CheckedCandidates)


def is_catalog(frame: pl.DataFrame) -> bool:
    return bool(frame["catalog"].max()) if "catalog" in frame.columns else "candidates" in frame.columns


def logged_candidates(
    frame: pl.DataFrame, table: Table, names: Sequence[str], arm: Ints, *, is_scored: bool
) -> LoggedCandidates | None:
    """None if they would tell no more than the eligible arms do. A policy that `is_scored` needs whole offers."""
    has_candidates = "candidates" in frame.columns and frame["candidates"].is_not_null().any()
    if is_scored and is_catalog(frame) and not has_candidates:
        remedy = " Export more pulls, or raise the experiment's log_candidates." * ("catalog" in frame.columns)
        raise InputError(f"No row has its candidates, so there is nothing to score a policy on.{remedy}")
    has_features = "features" in frame.columns and frame["features"].is_not_null().any()
    if not ((has_candidates or not is_scored) and (has_features or is_catalog(frame))):
        return None
    texts, rows = frame.get_column("candidates", default=pl.repeat(None, len(frame), eager=True)), frame[ROW]

    def offer(at: int) -> LoggedOffer | None:
        try:
            return None if (text := texts[at]) is None else _offer(text, names[arm[at]])
        except ValidationError as error:
            cause = explain(error.errors()).removesuffix(".")
            raise table.fault(
                rows[at], "candidates", f"is not a list of candidates, as /select takes it ({cause})"
            ) from None
        except ValueError as error:
            raise table.fault(rows[at], "candidates", str(error)) from None

    features = objects_in(frame, table, "features") if has_features else [NO_FEATURES] * len(frame)
    return LoggedCandidates(is_catalog(frame), offer, features)


def _offer(text: str, shown: str) -> LoggedOffer:
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError:
        raise ValueError("is not JSON") from None
    chances = []
    if isinstance(items, list):
        items = [it if isinstance(it, dict) else {"arm": it} for it in items]
        chances = [it.pop("probability", None) for it in items]
        items = [it | {"arm": str(it["arm"])} if type(it.get("arm")) is int else it for it in items]
    candidates = _CANDIDATES.validate_python(items)
    if shown not in candidates.arms:
        raise ValueError(f"does not include the row's arm, {shown!r}")
    return LoggedOffer(candidates, np.array(chances) if set(map(type, chances)) <= {int, float} else None)
