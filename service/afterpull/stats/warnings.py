"""The warnings in an experiment's stats."""

from collections.abc import Iterator

import numpy as np

from afterpull_policies.analysis import diagnosis
from afterpull_policies.analysis.changes import latest_changes

from ..schema.stats import Caution
from .analysis import Analysis
from .display import quoted

_CHANGES_NAMED = 5


def warnings_of(analysis: Analysis) -> list[Caution]:
    return [*_of_setup(analysis), *_of_stopped_rewards(analysis), *_of_changed_arms(analysis)]


def _of_setup(analysis: Analysis) -> Iterator[Caution]:
    evidence, summary = analysis.evidence, analysis.summary
    if misleading := diagnosis.misleading_arm(summary):
        favourite, better = (quoted(analysis.names[arm]) for arm in misleading)
        message = f"The short reward misleads: {favourite} has the best one, but {better} earns more in the long term."
        yield {"code": "short_misleads", "message": message}
    if diagnosis.window_is_short(evidence, summary):
        yield {
            "code": "window_too_short",
            "message": "The window cuts off many long rewards, which favours fast arms. "
            "Use an experiment with a longer window_seconds, or grace_seconds if they are only posted late.",
        }
    if diagnosis.zeros_are_missing(evidence, summary):
        yield {
            "code": "zeros_missing",
            "message": "unreported is 'ignore', but only rewards above 0 are posted, so every arm looks perfect. "
            "Post the zeros too, or use an experiment with unreported 'zero'.",
        }
    if diagnosis.offers_are_mixed(evidence):
        yield {
            "code": "many_eligible_sets",
            "message": "Requests name too many different sets of eligible arms to compare arms within each, so the "
            "verdict leaves most pulls out. If the sets stand for kinds of visitor, send those as context.",
        }


def _of_stopped_rewards(analysis: Analysis) -> Iterator[Caution]:
    for kind, latest in diagnosis.stopped_rewards(analysis.evidence, analysis.summary).items():
        since = analysis.time_text(latest)
        yield {
            "code": "rewards_stopped",
            "message": f"No {kind} reward has arrived for any arm since about {since}, though many were due. "
            "Check what posts them. Raise grace_seconds to keep pulls open until it is mended.",
            "since": since,
        }


def _of_changed_arms(analysis: Analysis) -> Iterator[Caution]:
    found = [
        (int(changes.period[0, arm]), arm, kind, float(changes.factor[0, arm]))
        for kind, changes in latest_changes(analysis.summary.rates).items()
        for arm in np.flatnonzero(changes.period[0, : len(analysis.experiment.live)]).tolist()
    ]
    for period, arm, kind, factor in sorted(found, reverse=True)[:_CHANGES_NAMED]:
        name, since = analysis.names[arm], analysis.start_of_period(period)
        yield {
            "code": "arm_changed",
            "message": f"The {kind} reward of {quoted(name)} {'rose' if factor > 1 else 'fell'} by about "
            f"{abs(factor - 1):.0%} against the other arms, at about {since}.",
            "arm": name,
            "since": since,
        }
