"""The features of a log that no policy can learn from, as the service's own model would judge them."""

from collections.abc import Iterable, Iterator

import numpy as np

from afterpull_policies.evidence.contexts import NO_FEATURES, ContextTable, Request
from afterpull_policies.model.context.screening import flaws_of, scales_of
from afterpull_policies.offline.log import Log

_SAMPLED_ROWS = 3_000
_BLANK = "is blank in all or nearly all rows, so it is not used."
_CONSTANT = "has one value in all or nearly all the rows that have any, so it is not used."
_RARE_LEVELS = "does not have two values that each come often enough to learn from, so it is not used."
_FLAWS = {
    "identifier": "has a different value in nearly every row, like an id, so little can be learned from it.",
    "clock": "only ever grows, like a timestamp, so it is not used. Give the hour or the weekday instead.",
    "mixed_types": "is a number in some rows and text in others, which are learned apart.",
    "overflow": "is not used, since the log has too many different features.",
}


def unusable_contexts(log: Log, columns: Iterable[str]) -> Iterator[str]:
    """`columns` are those that the user named. An export's features are found in its rows."""
    rows = np.sort(np.random.default_rng(0).choice(len(log), min(len(log), _SAMPLED_ROWS), replace=False))
    table = ContextTable()
    context = table.rows_of([Request(log.contexts[row] if log.contexts else NO_FEATURES) for row in rows.tolist()])
    table = table.of_side("visitor")
    present = {feature.name for feature in table.features}
    causes = {column: _BLANK for column in columns if column not in present}
    scales = scales_of(table, np.bincount(context) * len(log) / len(rows))
    for feature, scale, values in zip(table.features, scales, table.values.T, strict=True):
        if len(scale.points) < 2:
            causes[feature.name] = _CONSTANT if feature.is_number or np.ptp(values) == 0 else _RARE_LEVELS
    causes |= {flaw.feature: _FLAWS[flaw.kind] for flaw in flaws_of(table, context, log.time[rows])}
    return (f"The context {name!r} {cause}" for name, cause in causes.items())
