"""The context model as the learner publishes it."""

from typing import NamedTuple

import numpy as np

from afterpull_policies.evidence.audience import Audience
from afterpull_policies.evidence.features import Feature
from afterpull_policies.inference.segments import Explanation, Segment
from afterpull_policies.model.context.model import ContextModel
from afterpull_policies.model.context.offers import OfferWeights
from afterpull_policies.model.context.regression import Variances
from afterpull_policies.model.context.screening import Flaw
from afterpull_policies.model.context.terms import FeatureDesign, Scale, Term

from .archive import pack, unpack


class Published(NamedTuple):
    """Its arms are the experiment's columns."""

    model: ContextModel
    explanation: Explanation
    as_of_ms: int


def encode_published(published: Published) -> bytes:
    model, explanation, as_of_ms = published
    words = {
        "features": [tuple(feature) for feature in model.features],
        "scales": [(it.is_number, it.points.tolist(), it.ranks.tolist()) for it in model.design.scales],
        "terms": [tuple(term) for term in model.design.terms],
        "flaws": [tuple(flaw) for flaw in model.flaws],
        "explanation": explanation._asdict() | {"segments": [tuple(segment) for segment in explanation.segments]},
        "as_of_ms": as_of_ms,
        "untaught": model.untaught,
    }
    shared, own = zip(*model.variances, strict=True)
    arrays = {"draws": model.draws, "level": model.level, "weights": model.weights, "shared": shared, "own": own}
    arrays |= {"factor": model.audience.by_context, "variance": model.audience.variance}
    if model.costs is not None:
        arrays["costs"] = model.costs
    if model.audience.common_offers is not None:
        arrays |= {"offer_factor": model.audience.by_offer, "offer_weights": model.offer_weights}
        arrays["common_offers"] = model.audience.common_offers
    return pack(words, arrays)


def decode_published(stored: bytes) -> Published:
    words, arrays = unpack(stored)
    scales = [Scale(is_number, np.array(points), np.array(ranks)) for is_number, points, ranks in words["scales"]]
    factor = arrays["factor"]
    offer_weights = arrays.get("offer_weights", [OfferWeights.initial(factor.shape[-1])] * len(factor))
    model = ContextModel(
        features=[Feature(*feature) for feature in words["features"]],
        design=FeatureDesign(scales, [Term(shape, tuple(features)) for shape, features in words["terms"]]),
        draws=arrays["draws"],
        level=arrays["level"],
        audience=Audience(
            factor, arrays.get("offer_factor", np.ones_like(factor)), arrays["variance"], arrays.get("common_offers")
        ),
        flaws=[Flaw(*flaw) for flaw in words["flaws"]],
        costs=arrays.get("costs"),
        weights=arrays["weights"],
        variances=list(map(Variances, arrays["shared"], arrays["own"])),
        offer_weights=[OfferWeights(*it) for it in offer_weights],
        untaught=words.get("untaught", 0),
    )
    explanation = Explanation(*(words["explanation"][field] for field in Explanation._fields))
    return Published(
        model, explanation._replace(segments=[Segment(*it) for it in explanation.segments]), words["as_of_ms"]
    )
