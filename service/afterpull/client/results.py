"""What the client takes, returns and raises."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class Pull:
    """A fallback has only its arm: nothing was recorded, and feedback on it is skipped."""

    arm: str
    pull_id: str | None = None
    propensity: float | None = None
    expires_at: datetime | None = None
    holdout: bool = False


@dataclass(frozen=True)
class Feedback:
    """An item for `feedback_batch`."""

    kind: Literal["short", "long", "void"]
    pull_id: str | None
    reward: float | None = None
    _: KW_ONLY
    occurred_at: datetime | None = None
    event_id: str | None = None


@dataclass(frozen=True)
class Receipt:
    """`status` is recorded, duplicate or skipped; for a batch's item that failed, the kind of problem."""

    status: str
    code: int = 200
    capped: bool = False
    detail: str | None = None


class ClientError(Exception):
    pass


class ApiError(ClientError):
    """The service refused the request. Sending it again cannot help."""

    def __init__(self, status: int, kind: str, detail: str) -> None:
        super().__init__(status, kind, detail)
        self.status = status
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"


class UnavailableError(ClientError):
    """No attempt was answered. The request may have been recorded all the same, and is safe to send again."""
