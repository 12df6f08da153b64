"""An experiment's definition, as users write it."""

from collections import Counter
from typing import Annotated, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from afterpull_policies.algorithms.catalog import PolicyName
from afterpull_policies.evidence.rules import Unreported

from . import limits

EXPERIMENT_NAME = r"^[^./\x00-\x1f\x7f][^/\x00-\x1f\x7f]*$"  # it must survive as one segment of a URL
CHANGEABLE = ("arms", "explore_floor", "holdout", "retention_seconds")

ExperimentName: TypeAlias = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=EXPERIMENT_NAME)]
ArmName: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Maximum: TypeAlias = Annotated[float, Field(gt=0, le=limits.LARGEST_REWARD)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Holdout(Strict):
    arm: ArmName = Field(description="The control arm; one of `arms`.")
    share: Share


class Definition(Strict):
    """After validation, no field but `holdout` is null: defaults that depend on other fields are filled in."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"arms": ["a", "b", "c"]}]})

    arms: list[ArmName] = Field(min_length=1, max_length=limits.LIVE_ARMS)
    policy: PolicyName = "thompson"
    kappa: Share = Field(0.0, description="The objective is long / long_max + kappa · short / short_max.")
    short_max: Maximum | None = Field(None, description="Defaults to kappa, or to 1 if kappa is 0.")
    long_max: Maximum = 1.0
    cap_rewards: bool = Field(False, description="Accept a long reward above long_max, and learn it as long_max.")
    horizon: int = Field(1_000_000, ge=1, le=10**15, description="The T in log T.")
    window_seconds: float = Field(604_800.0, ge=0.001, le=limits.LONGEST_SECONDS)
    grace_seconds: float = Field(0.0, ge=0, le=limits.LONGEST_SECONDS)
    retention_seconds: float | None = Field(
        None, gt=0, le=4 * limits.LONGEST_SECONDS, description="Defaults to twice the time that a pull is open."
    )
    explore_floor: Share = 0.0
    holdout: Holdout | None = None
    unreported: Unreported | None = Field(None, description="Defaults to `zero` for thompson, else `ignore`.")

    @field_validator("horizon", mode="before")
    @classmethod
    def _may_be_written_1e6(cls, horizon: object) -> object:
        return int(horizon) if isinstance(horizon, float) and horizon.is_integer() else horizon

    @field_validator("arms")
    @classmethod
    def _are_distinct(cls, arms: list[str]) -> list[str]:
        name, times = Counter(arms).most_common(1)[0]
        if times > 1:
            raise ValueError(f"{name!r} is listed {times} times; names must be distinct")
        return arms

    @model_validator(mode="after")
    def _complete(self) -> Self:
        open_for = self.window_seconds + self.grace_seconds
        self.short_max = self.short_max or self.kappa or 1.0
        self.retention_seconds = self.retention_seconds or 2 * open_for
        self.unreported = self.unreported or ("zero" if self.policy == "thompson" else "ignore")
        if self.retention_seconds < open_for:
            raise ValueError(
                f"retention_seconds must be at least window_seconds + grace_seconds ({open_for:g}), "
                "or open pulls would be forgotten"
            )
        if self.holdout and self.holdout.arm not in self.arms:
            raise ValueError(f"holdout.arm {self.holdout.arm!r} must be one of arms")
        return self

    def differences(self, other: "Definition") -> list[str]:
        return [field for field in Definition.model_fields if getattr(self, field) != getattr(other, field)]
