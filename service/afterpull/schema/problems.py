"""The ways a request can fail, as RFC 9457 problem documents."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# kind: (HTTP status, title). Programs match on the kind, so it never changes.
KINDS = {
    "bad_request": (400, "Bad request"),
    "unauthorized": (401, "A valid key is needed"),
    "forbidden": (403, "Not allowed"),
    "not_found": (404, "No such route"),
    "unknown_experiment": (404, "No such experiment"),
    "unknown_pull": (404, "No such pull"),
    "unknown_import": (404, "No such import"),
    "method_not_allowed": (405, "Method not allowed"),
    "conflict": (409, "Conflicts with what is stored"),
    "closed": (410, "The pull is closed"),
    "cursor_expired": (410, "The cursor has expired"),
    "precondition_failed": (412, "The experiment has changed"),
    "too_large": (413, "The body is too large"),
    "unsupported_media_type": (415, "The body must be JSON"),
    "invalid": (422, "Invalid request"),
    "internal": (500, "Internal error"),
    "unavailable": (503, "The store is unavailable"),
    "overloaded": (503, "Too many requests are waiting"),
}
MEDIA_TYPE = "application/problem+json"
_ERRORS_SHOWN = 5
_NAME_SHOWN = 64  # characters


class InputError(ValueError):
    """A file or an option cannot be used. The message names the cause."""


class Problem(Exception):
    """`field` is the top-level field of the request that is at fault."""

    def __init__(self, kind: str, detail: str, *, field: str | None = None) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail
        self.field = field
        self.status, self.title = KINDS[kind]

    @property
    def is_final(self) -> bool:
        """Its caller will not try again."""
        return self.status < 500

    def again(self) -> "Problem":
        """For raising one that a whole group of requests shares."""
        return Problem(self.kind, self.detail, field=self.field)

    def in_row(self, number: int) -> "Problem":
        """Of a batch of selects."""
        return Problem(self.kind, f"requests.{number}: {self.detail}", field="requests")

    def document(self) -> dict[str, Any]:
        return {
            "type": f"urn:afterpull:problem:{self.kind}",
            "title": self.title,
            "status": self.status,
            "detail": self.detail,
        } | ({"field": self.field} if self.field else {})

    def headers(self) -> dict[str, str]:
        return {503: {"retry-after": "1"}, 401: {"www-authenticate": "Bearer"}}.get(self.status, {})


class OutdatedError(Problem):
    """The data was written by a later release."""

    def __init__(self, found: str) -> None:
        super().__init__("unavailable", f"{found}, which this worker is too old to read. Upgrade afterpull here.")


def unknown_experiment(name: str) -> Problem:
    return Problem("unknown_experiment", f"There is no experiment {name!r}. Create it with PUT /experiments/{{name}}.")


def unknown_pull() -> Problem:
    return Problem(
        "unknown_pull",
        "No pull has this pull_id. Send the id exactly as /select gave it; "
        "a pull is forgotten after retention_seconds and refund_seconds, or when its experiment is deleted.",
    )


def unknown_import() -> Problem:
    return Problem("unknown_import", "The experiment has no import with this id. GET its imports to list them.")


def missing_parts() -> Problem:
    return Problem("conflict", "Parts of this import are missing, or another has taken its place. Import it again.")


def unavailable(cause: object) -> Problem:
    return Problem(
        "unavailable",
        f"The store did not confirm the request ({cause}). Send it again: "
        "feedback, and a select with a request_id, never count twice.",
    )


def timed_out(deadline: float) -> Problem:
    return unavailable(f"no reply within {deadline:g} seconds")


def internal() -> Problem:
    return Problem("internal", "The request failed. The service's log has the cause.")


def invalid_field(field: str, cause: str) -> Problem:
    return Problem("invalid", f"{field}: {cause}", field=field)


def invalid(errors: Sequence[Mapping[str, Any]]) -> Problem:
    """From pydantic's errors. Its `field` is that of the first."""
    first = next(iter(errors[0]["loc"]), None)
    return Problem("invalid", explain(errors), field=first[:_NAME_SHOWN] if isinstance(first, str) else None)


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line that names each field. The values are left out: they may be secrets."""
    parts, errors = [], list(errors)
    with_bad_items = {error["loc"][:depth] for error in errors for depth in range(len(error["loc"]))}
    for error in errors:
        if error["type"] == "too_short" and error["loc"] in with_bad_items:
            continue  # pydantic counts only the items that passed
        field = ".".join(str(step)[:_NAME_SHOWN] for step in error["loc"])
        unknown = error["type"] == "extra_forbidden"
        message = "unknown field; check its spelling" if unknown else error["msg"].removeprefix("Value error, ")
        parts.append(f"{field}: {message}" if field else message)
    more = f" (and {len(parts) - _ERRORS_SHOWN} more)" if len(parts) > _ERRORS_SHOWN else ""
    return "; ".join(parts[:_ERRORS_SHOWN]) + more + "."
