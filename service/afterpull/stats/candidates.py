"""What the feature model says, in names."""

from afterpull_policies.inference.importance import Effect
from afterpull_policies.inference.segments import MATTERS

from ..commit.clock import to_text
from ..schema.stats import CandidateStats, EffectStats
from .analysis import Analysis


def features_of_arms(analysis: Analysis) -> CandidateStats | None:
    if (published := analysis.snapshot.features) is None:
        return None
    return {
        "as_of": to_text(published.as_of_ms),
        "features": [
            {
                "name": name,
                "visitor_feature": visitor_feature,
                "importance": size,
                "matters": size >= MATTERS,
                "effects": list(map(_effect, effects)),
            }
            for name, visitor_feature, size, effects in published.fit.importance
        ],
    }


def _effect(effect: Effect) -> EffectStats:
    (value, *of_visitor), factor = effect
    return (
        {"value": value, "visitor_value": of_visitor[0], "factor": factor}
        if of_visitor
        else {"value": value, "factor": factor}
    )
