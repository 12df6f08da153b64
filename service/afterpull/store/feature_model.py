"""The feature model and a catalogue's stops, as the learner publishes them."""

from typing import Any, NamedTuple

import numpy as np
import orjson

from afterpull_policies.evidence.features import Feature
from afterpull_policies.evidence.signals import Signal
from afterpull_policies.inference.arm_guardrails import Stops
from afterpull_policies.inference.candidates import CandidateFit
from afterpull_policies.inference.importance import Effect, Importance
from afterpull_policies.model.context.screening import Flaw
from afterpull_policies.model.features.model import Doubt, FeatureModel, Residual
from afterpull_policies.model.features.terms import Part, Scale, SparseDesign

from .archive import pack, unpack

_ARRAYS = ("weights", "effects", "usual", "sizes", "slots")


class PublishedFeatures(NamedTuple):
    fit: CandidateFit
    as_of_ms: int


def encode_features_fit(published: PublishedFeatures) -> bytes:
    (model, importance), as_of_ms = published
    features, scales = zip(*model.design.scales.items(), strict=True)
    words = {
        "features": list(map(tuple, features)),
        "terms": [[(features.index(it.feature), it.is_line) for it in term] for term in model.design.terms],
        "arms": model.arms,
        "flaws": list(map(tuple, model.flaws)),
        "importance": [(*it[:-1], list(map(tuple, it.effects))) for it in importance],
        "as_of_ms": as_of_ms,
        "random_share": model.random_share,
    }
    arrays = {name: getattr(model, name) for name in _ARRAYS}
    arrays |= _prefixed("doubt", model.doubt._asdict()) | _prefixed("residual", model.residual._asdict())
    for field in Scale._fields[1:]:
        parts = [getattr(scale, field) for scale in scales]
        arrays |= {field: np.concatenate(parts), f"{field}.ends": np.cumsum(list(map(len, parts)))}
    return pack(words, arrays)


def decode_features_fit(stored: bytes) -> PublishedFeatures:
    words, arrays = unpack(stored)
    features = [Feature(*it) for it in words["features"]]
    parts = (np.split(arrays[field], arrays[f"{field}.ends"][:-1]) for field in Scale._fields[1:])
    scales = {feature: Scale(feature.is_number, *its) for feature, *its in zip(features, *parts, strict=True)}
    terms = [tuple(Part(features[at], is_line) for at, is_line in term) for term in words["terms"]]
    model = FeatureModel(
        design=SparseDesign(scales, terms),
        arms=words["arms"],
        doubt=Doubt(*(arrays[f"doubt.{field}"] for field in Doubt._fields)),
        flaws=[Flaw(*flaw) for flaw in words["flaws"]],
        residual=Residual(*(arrays[f"residual.{field}"] for field in Residual._fields)),
        random_share=words.get("random_share", 0.0),
        **{name: arrays[name] for name in _ARRAYS},
    )
    importance = [
        Importance(feature, visitor_feature, size, [Effect(*it) for it in effects])
        for feature, visitor_feature, size, effects in words["importance"]
    ]
    return PublishedFeatures(CandidateFit(model, importance), words["as_of_ms"])


def encode_stops(stops: Stops) -> bytes:
    return orjson.dumps([stops.arms, [(signal, *terms) for signal, terms in stops.limits.items()]])


def decode_stops(stored: bytes | None) -> Stops:
    arms, limits = orjson.loads(stored) if stored else ({}, [])
    return Stops(arms, {signal: Signal(*terms) for signal, *terms in limits})


def _prefixed(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
