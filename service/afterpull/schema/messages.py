"""The bodies of the decision routes."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Self, TypeAlias

from pydantic import (
    AwareDatetime,
    ConfigDict,
    Discriminator,
    Field,
    SkipValidation,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from afterpull_policies.evidence.candidates import Candidates

from . import limits
from .candidates import CheckedCandidates
from .context import EncodedContext
from .definition import ArmName, Strict

Key: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH)]
ExperimentKey: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
_KINDS = ("short", "long", "void")
EXAMPLE_PULL_ID = "5d1c0b7e9a4219b56f3a2c07e41dQm3xT0aL9vKp"
EXAMPLE_ORDER = {"experiment": "ads", "unit": "u17", "event_id": "order-1002", "reward": 19.9}


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class Preview(Strict):
    model_config = _example(context={"device": "mobile"})
    eligible: list[ArmName] | None = Field(
        None, min_length=1, max_length=limits.LIVE_ARMS, description="Choose among these arms only."
    )
    candidates: CheckedCandidates | None = Field(
        None, description="In place of `eligible`: arms, each with any `features` and a `boost`."
    )
    context: EncodedContext = Field(default_factory=bytes)

    @field_validator("candidates")
    @classmethod
    def _replace_eligible(cls, candidates: Candidates | None, fields: ValidationInfo) -> Candidates | None:
        if candidates and fields.data.get("eligible"):
            raise ValueError("they take the place of eligible. Send only one of the two")
        return candidates

    @property
    def arms(self) -> Sequence[str] | None:
        """Those that it names, in the order sent."""
        return self.candidates.arms if self.candidates else self.eligible

    @property
    def has_features(self) -> bool:
        """Of the visitor, or of any candidate."""
        return bool(self.context or (self.candidates and any(self.candidates.features)))


class _Visitor(Preview):
    unit: Key | None = Field(None, description="A user key, for the holdout, stickiness and attribution.")
    request_id: Key | None = Field(None, description="For ten minutes, a repeat returns the same pulls.")


class Row(_Visitor):
    """One select of a batch."""

    requests: ClassVar[None] = None
    count: ClassVar[int] = 1
    slots: ClassVar[None] = None


class _Select(_Visitor):
    experiment: ExperimentKey


class Select(_Select):
    model_config = _example(experiment="ads", unit="u17")
    requests: ClassVar[None] = None
    count: ClassVar[int] = 1
    slots: ClassVar[None] = None


class SelectBatch(_Select):
    model_config = _example(experiment="ads", count=100)
    count: int = Field(default_factory=int, ge=1, le=limits.BATCH_SIZE, description="So many pulls that are alike.")
    requests: list[Row] | None = Field(
        None, min_length=1, max_length=limits.BATCH_SIZE, description="In place of `count`: one pull for each."
    )
    slots: ClassVar[None] = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.count) == bool(self.requests):
            raise ValueError("send one of count and requests")
        if self.requests and (self.unit or self.context or self.arms):
            raise ValueError("with requests, send unit, context, eligible and candidates in each of them")
        ids = list(filter(None, [self.request_id, *(row.request_id for row in self.requests or ())]))
        if len(set(ids)) < len(ids):
            raise ValueError("the same request_id is there twice. Give each its own")
        self.count = self.count or len(self.requests or ())
        return self

    @property
    def has_features(self) -> bool:
        return any(it.has_features for it in self.requests) if self.requests else super().has_features

    def give_rows_ids(self) -> None:
        """For serving them apart. The first that has none takes the batch's own, so that one of the two ways of
        serving a batch finds out if the other has been taken before.
        """
        unnamed = [row for row in self.requests or () if self.request_id and not row.request_id]
        for number, row in enumerate(unnamed):  # pydantic's setter would be ten times slower
            row.__dict__["request_id"] = f"{self.request_id}\0{number}" if number else self.request_id


class SelectSlate(_Select):
    model_config = _example(experiment="ads", slots=2)
    requests: ClassVar[None] = None
    count: ClassVar[int] = 1
    slots: int = Field(ge=1, le=limits.SLOTS)


class _Reward(Strict):
    pull_id: str | None = Field(None, max_length=limits.ID_LENGTH)
    experiment: ExperimentKey | None = Field(None, description="With `unit`, in place of `pull_id`.")
    unit: Key | None = None
    arm: ArmName | None = Field(
        None, description="With `unit`: search only this arm's pulls. It names an order's line."
    )
    reward: float = Field(ge=0, le=limits.LARGEST_REWARD)
    occurred_at: AwareDatetime | None = Field(None, strict=False, description="With a time zone. Defaults to now.")

    @model_validator(mode="after")
    def _names_a_pull(self) -> Self:
        if self.pull_id is None and (self.experiment is None or self.unit is None):
            raise ValueError("send pull_id, or else both experiment and unit")
        if self.pull_id is not None and (self.experiment or self.unit or self.arm):
            raise ValueError("pull_id names the pull by itself. Send it without experiment, unit and arm")
        return self


class Short(_Reward):
    model_config = _example(pull_id=EXAMPLE_PULL_ID, reward=1)


class Long(_Reward):
    """A long reward, or one of a further signal."""

    model_config = _example(pull_id=EXAMPLE_PULL_ID, reward=1)
    # How far below 0 is only rounding depends on the experiment.
    reward: float = Field(ge=-limits.LARGEST_REWARD, le=limits.LARGEST_REWARD, description="At least 0.")
    event_id: Key | None = Field(None, description="Rewards with distinct ids add up.")
    revision: int = Field(0, ge=0, lt=2**63, description="A higher one replaces the amount, as for a refund.")

    @model_validator(mode="after")
    def _can_be_found_again(self) -> Self:
        if self.unit is not None and self.event_id is None:
            raise ValueError("this reward by unit needs an event_id, such as the order's, so that it counts once")
        return self

    @property
    def signal(self) -> str:
        return "long"


class Void(Strict):
    model_config = _example(pull_id=EXAMPLE_PULL_ID)
    pull_id: str = Field(max_length=limits.ID_LENGTH)


class BulkVoid(Strict):
    model_config = _example(unit="crawler-7")
    start: AwareDatetime | None = Field(None, alias="from", strict=False, description="The first moment to void.")
    end: AwareDatetime | None = Field(None, alias="to", strict=False, description="The first moment to keep.")
    unit: Key | None = None

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.unit is None and not (self.start and self.end):
            raise ValueError("send both from and to, or a unit")
        if self.start and self.end and self.start > self.end:
            raise ValueError("from must not be after to")
        return self


class Search(Strict):
    model_config = _example(unit="u17")
    unit: Key | None = None
    pull_id: str | None = Field(None, max_length=limits.ID_LENGTH)
    after: str | None = Field(None, pattern=r"^[ip]([0-9a-f]{2}){1,32}$", description="`next` of the answer before.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.unit is None) == (self.pull_id is None):
            raise ValueError("send one of unit and pull_id")
        return self


class ShortItem(Short):
    model_config = _example(kind="short", pull_id=EXAMPLE_PULL_ID, reward=1)
    kind: Literal["short"]


class LongItem(Long):
    model_config = _example(kind="long", pull_id=EXAMPLE_PULL_ID, reward=1)
    kind: Literal["long"]


class SignalItem(Long):
    model_config = _example(kind="cart", pull_id=EXAMPLE_PULL_ID, reward=1)
    kind: str = Field(
        max_length=limits.ID_LENGTH,
        description="The name of one of the experiment's signals.",
        json_schema_extra={"not": {"enum": [*_KINDS]}},
    )

    @property
    def signal(self) -> str:
        return self.kind


class VoidItem(Void):
    model_config = _example(kind="void", pull_id=EXAMPLE_PULL_ID)
    kind: Literal["void"]


def _kind_of(item: Any) -> str:
    kind = item.get("kind") if isinstance(item, dict) else None
    return kind if kind in _KINDS else "signal"


Addressed: TypeAlias = Select | SelectBatch | SelectSlate
Selection: TypeAlias = Addressed | Row
Feedback: TypeAlias = Short | Long | Void
Item: TypeAlias = Annotated[
    Annotated[ShortItem, Tag("short")]
    | Annotated[LongItem, Tag("long")]
    | Annotated[VoidItem, Tag("void")]
    | Annotated[SignalItem, Tag("signal")],
    Discriminator(_kind_of),
]


def most_pulls(request: Selection) -> int:
    return request.count * (request.slots or 1)


class FeedbackBatch(Strict):
    model_config = _example(
        items=[
            {"kind": "short", "pull_id": EXAMPLE_PULL_ID, "reward": 1},
            {"kind": "long", **EXAMPLE_ORDER, "event_id": "order-1003"},
        ]
    )
    # Items are validated one by one later, so that a bad one fails alone.
    items: list[SkipValidation[Item]] = Field(max_length=limits.BATCH_SIZE)


class Pull(TypedDict):
    pull_id: str
    arm: str
    propensity: float
    expires_at: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    holdout: bool
    slot: NotRequired[int]  # in a slate
    repeat: NotRequired[bool]  # in a sticky experiment


class Pulls(TypedDict):
    pulls: list[Pull]


class Receipt(TypedDict):
    status: Literal["recorded", "duplicate", "unattributed"]
    pull_id: NotRequired[str]  # for a reward by unit
    capped: NotRequired[bool]


class ItemResult(TypedDict):
    code: int
    status: str
    pull_id: NotRequired[str]
    capped: NotRequired[bool]
    detail: NotRequired[str]


class ItemResults(TypedDict):
    results: list[ItemResult]


class Probabilities(TypedDict):
    probabilities: dict[str, float]


class Voided(TypedDict):
    voided: int


class LoggedChange(TypedDict):
    time: str
    key: str | None
    fields: dict[str, tuple[Any, Any]]  # the old value and the new


class Changes(TypedDict):
    changes: list[LoggedChange]
