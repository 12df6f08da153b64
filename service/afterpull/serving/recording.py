"""From what visits were given to the records of their pulls."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from afterpull_policies.evidence.contexts import NO_FEATURES

from ..schema import limits
from ..store.experiment import Experiment
from ..store.logged import encode_logged
from ..store.record import Record
from ..store.roster import encode_eligible
from ..store.units import unit_hash
from .visits import Visit

_SLATE_ID_BYTES = 8


def records_of(experiment: Experiment, visits: Sequence[Visit], now_ms: int, step: int) -> Iterator[Record]:
    """The visits of one request come together."""
    definition, request, offer = experiment.definition, None, None
    signals, follows_order = len(definition.signals), definition.holdout and definition.holdout.arm is None
    for visit in visits:
        if visit.request is not request or visit.offer is not offer:
            offer, eligible = visit.offer, encode_eligible(visit.offer)
        if visit.request is not request:
            request, kept = visit.request, visit.candidates and _Kept(experiment)
            unit = unit_hash(experiment, request.unit) if request.unit else b""
            context = request.context or NO_FEATURES if experiment.contextual else b""
        slate_id = os.urandom(_SLATE_ID_BYTES) if visit.request.slots else b""
        for slot, position in enumerate(visit.arms):
            # The backend's order may depend on the visitor, so such a pull must not be compared with other arms'.
            is_alone = visit.held and follows_order and not definition.catalog
            yield Record(
                now_ms,
                step,
                experiment.live.item(0 if definition.catalog else position),
                visit.side,
                experiment.roster,
                visit.propensities[slot],
                visit.held,
                visit.pinned,
                visit.personalised,
                encode_eligible([position]) if is_alone else eligible,
                unit,
                slate_id and bytes([slot]) + slate_id,
                context,
                signals=signals,
                by_floor=slot in visit.floor_slots,
                **kept.fields(visit, slot) if kept else {},
            )


class _Kept:
    """What the records of one request keep of its candidates."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._logged: dict[tuple[bool, int], bytes] = {}  # by whether the visit is held out, and the slot
        self._room = limits.LOGGED_BYTES

    def fields(self, visit: Visit, slot: int) -> dict[str, Any]:
        definition, candidates, position = self._experiment.definition, visit.candidates, visit.arms[slot]
        assert candidates
        fields: dict[str, Any] = {"name": candidates.arms[position]} if definition.catalog else {}
        if definition.catalog or any(candidates.features):
            at = position if definition.catalog else candidates.arms.index(definition.arms[position])
            _, fields["features"], fields["offer"] = candidates.shown(at, is_held_out=visit.held)
        if visit.is_logged and self._room > 0:
            if (key := (visit.held, slot)) not in self._logged:
                probabilities = visit.probabilities[slot]
                if not definition.catalog:
                    probabilities = probabilities[[self._experiment.position_of[arm] for arm in candidates.arms]]
                self._logged[key] = encode_logged(candidates, probabilities.tolist())
            fields["candidates"] = self._logged[key]
            self._room -= len(self._logged[key])
        return fields
