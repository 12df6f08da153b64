"""What the client takes, returns and raises."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from decimal import Decimal
from typing import TypeAlias
from uuid import UUID

Id: TypeAlias = str | int | float | Decimal | UUID


@dataclass(frozen=True)
class Pull:
    """A fallback has only its arm: nothing was recorded, and feedback on it is skipped."""

    arm: str
    pull_id: str | None = None
    propensity: float | None = None
    expires_at: datetime | None = None
    holdout: bool = False
    slot: int | None = None
    repeat: bool = False


@dataclass(frozen=True)
class Feedback:
    """An item for `feedback_batch`. It names its pull by `pull_id`, or else by `experiment` and `unit`."""

    kind: str  # "short", "long", "void", or the name of a further signal
    pull_id: str | None = None
    reward: float | None = None
    _: KW_ONLY
    occurred_at: datetime | None = None
    event_id: Id | None = None
    revision: int = 0
    experiment: str | None = None
    unit: Id | None = None
    arm: Id | None = None


@dataclass(frozen=True)
class Receipt:
    """`status` is recorded, duplicate, unattributed or skipped; for an item that failed, its kind of problem."""

    status: str
    code: int = 200
    capped: bool = False
    detail: str | None = None
    pull_id: str | None = None  # the pull that a reward by unit went to


class ClientError(Exception):
    pulls: Sequence[Pull] = ()  # those that `select_each` had made before


class ApiError(ClientError):
    """The request was refused, or cannot be sent. Sending it again cannot help."""

    def __init__(self, status: int, kind: str, detail: str, field: str | None = None) -> None:
        super().__init__(status, kind, detail)
        self.status = status
        self.kind = kind
        self.detail = detail
        self.field = field  # the field of the request that is at fault, if there is one

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"


class UnavailableError(ClientError):
    """No attempt was answered. The request may have been recorded all the same, and is safe to send again."""
