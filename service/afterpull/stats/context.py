"""What the context model and the slots' effects say, in names."""

import numpy as np

from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.inference.segments import MATTERS
from afterpull_policies.model.sample import Z95

from ..commit.clock import to_text
from ..schema.stats import ContextStats, SlotStats
from .analysis import Analysis


def context_of(analysis: Analysis) -> ContextStats | None:
    if (published := analysis.snapshot.published) is None or not published.model.features:
        return None
    (importance, segments, best_single_arm, gain), columns = published.explanation, analysis.experiment.columns
    return {
        "as_of": to_text(published.as_of_ms),
        "features": [{"name": name, "importance": it, "matters": it >= MATTERS} for name, it in importance.items()],
        "segments": [
            {"when": when, "share": share, "best_arm": str(columns[arm]), "arm_share": arm_share}
            for when, share, arm, arm_share in segments
        ],
        "best_single_arm": str(columns[best_single_arm]),
        "gain": {"estimate": gain[0], "lower": gain[1], "upper": gain[2]},
    }


def slots_of(analysis: Analysis) -> list[SlotStats]:
    """Each slot's effect is relative to the first one's."""
    if (effects := analysis.posterior.slots) is None:
        return []
    logs, variances, pulls = (field[0, NO_SLOT + 1 :] for field in effects)
    if analysis.experiment.definition.catalog:  # its arms share a column, and the first slots get the best of them
        features = analysis.snapshot.features
        logs, variances = (
            features.fit.model.slots[:, NO_SLOT + 1 : NO_SLOT + 1 + len(pulls)] if features else np.zeros((2, 0))
        )
        if not len(logs):
            return []
    reach = Z95 * np.sqrt(variances + variances[0]) * (np.arange(len(logs)) > 0)
    values, lower, upper = (np.exp(logs - logs[0] + end).tolist() for end in (0, -reach, reach))
    return [
        {
            "slot": slot,
            "pulls": round(pulls[slot]),
            "estimate": values[slot],
            "lower": lower[slot],
            "upper": upper[slot],
        }
        for slot in range(len(logs))
    ]
