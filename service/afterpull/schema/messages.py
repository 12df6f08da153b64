"""The bodies of the decision routes."""

from typing import Annotated, Any, ClassVar, Literal, NotRequired, TypeAlias

from pydantic import AwareDatetime, ConfigDict, Field, SkipValidation
from typing_extensions import TypedDict

from . import limits
from .definition import ArmName, Strict

Key: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH)]
EXAMPLE_PULL_ID = "5d1c0b7e9a4219b56f3a2c07e41dQm3xT0aL9vKp"


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class _Select(Strict):
    experiment: str = Field(min_length=1, max_length=limits.NAME_LENGTH)
    eligible: list[ArmName] | None = Field(
        None, min_length=1, max_length=limits.LIVE_ARMS, description="Choose among these arms only."
    )
    unit: Key | None = Field(None, description="A user key. Its salted hash decides the holdout.")
    request_id: Key | None = Field(None, description="For ten minutes, a repeat returns the same pulls.")


class Select(_Select):
    model_config = _example(experiment="ads")
    count: ClassVar[int] = 1


class SelectBatch(_Select):
    model_config = _example(experiment="ads", count=100)
    count: int = Field(ge=1, le=limits.BATCH_SIZE)


class _Feedback(Strict):
    pull_id: str = Field(max_length=limits.ID_LENGTH)


class _Reward(_Feedback):
    reward: float = Field(ge=0, le=limits.LARGEST_REWARD)
    occurred_at: AwareDatetime | None = Field(None, strict=False, description="With a time zone. Defaults to now.")


class Short(_Reward):
    model_config = _example(pull_id=EXAMPLE_PULL_ID, reward=1)


class Long(_Reward):
    model_config = _example(pull_id=EXAMPLE_PULL_ID, reward=1)
    event_id: Key | None = Field(None, description="Long rewards with distinct ids add up.")


class Void(_Feedback):
    model_config = _example(pull_id=EXAMPLE_PULL_ID)


class ShortItem(Short):
    model_config = _example(kind="short", pull_id=EXAMPLE_PULL_ID, reward=1)
    kind: Literal["short"]


class LongItem(Long):
    model_config = _example(kind="long", pull_id=EXAMPLE_PULL_ID, reward=1)
    kind: Literal["long"]


class VoidItem(Void):
    model_config = _example(kind="void", pull_id=EXAMPLE_PULL_ID)
    kind: Literal["void"]


Selection: TypeAlias = Select | SelectBatch
Feedback: TypeAlias = Short | Long | Void
Item: TypeAlias = Annotated[ShortItem | LongItem | VoidItem, Field(discriminator="kind")]


class FeedbackBatch(Strict):
    model_config = _example(items=[{"kind": "long", "pull_id": EXAMPLE_PULL_ID, "reward": 1}])
    # Items are validated one by one later, so that a bad one fails alone.
    items: list[SkipValidation[Item]] = Field(max_length=limits.BATCH_SIZE)


class Pull(TypedDict):
    pull_id: str
    arm: str
    propensity: float
    expires_at: Annotated[str, Field(json_schema_extra={"format": "date-time"})]
    holdout: bool


class Pulls(TypedDict):
    pulls: list[Pull]


class Receipt(TypedDict):
    status: Literal["recorded", "duplicate"]
    capped: NotRequired[bool]


class ItemResult(TypedDict):
    code: int
    status: str
    capped: NotRequired[bool]
    detail: NotRequired[str]


class ItemResults(TypedDict):
    results: list[ItemResult]
