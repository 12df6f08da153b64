"""The example errors on the /docs page. A test provokes them, and expects these very words."""

from ..schema.definition import PATCHABLE
from ..schema.problems import (
    Problem,
    invalid_field,
    missing_parts,
    timed_out,
    unknown_experiment,
    unknown_import,
    unknown_pull,
)

# By name. A kind that has several causes has a name for each.
ERRORS = {
    "bad_request": Problem("bad_request", "The connection closed before the body was complete."),
    "unauthorized": Problem("unauthorized", "Send a reader key in the header 'Authorization: Bearer KEY'."),
    "forbidden": Problem("forbidden", "This is a client key. Use a reader key."),
    "unknown_experiment": unknown_experiment("asd"),
    "unknown_pull": unknown_pull(),
    "unknown_import": unknown_import(),
    "missing_parts": missing_parts(),
    "reused_request_id": Problem(
        "conflict", "This request_id was already used with another body. Give each request its own id."
    ),
    "different_reward": Problem(
        "conflict",
        "This reward was already recorded as 1.0, not 0.5, and cannot change. "
        "To correct any but a short reward, raise its revision. To add several up, give each its own event_id, "
        "or each line of an order its arm.",
    ),
    "fixed_field": Problem(
        "conflict",
        "Cannot change long_max (now 1.0): the evidence depends on it. "
        f"Only {', '.join(PATCHABLE)} may change. Use a new name.",
    ),
    "closed": Problem(
        "closed",
        "The pull closed 604800 seconds after it was made. Post sooner, or raise the experiment's grace_seconds.",
    ),
    "cursor_expired": Problem(
        "cursor_expired",
        "This cursor is older than the retention, so pulls that follow it have been forgotten. Start again without it.",
    ),
    "precondition_failed": Problem(
        "precondition_failed", "The experiment exists already, and If-None-Match forbids changing it."
    ),
    "too_large": Problem("too_large", "A body may have 1048576 bytes. Send smaller batches."),
    "unsupported_media_type": Problem("unsupported_media_type", "Send the header 'Content-Type: application/json'."),
    "invalid": invalid_field("colour", "unknown field; check its spelling."),
    "unavailable": timed_out(2),
    "overloaded": Problem("overloaded", "This worker's queue is full. Try again shortly, or add workers."),
}
