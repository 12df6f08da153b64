"""An experiment's definition, as users write it."""

from collections import Counter
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from afterpull_policies.decide.registry import POLICIES, PolicyName
from afterpull_policies.evidence.rules import Unreported

from . import limits

EXPERIMENT_NAME = r"^[^./\x00-\x1f\x7f][^/\x00-\x1f\x7f]*$"  # it must survive as one segment of a URL
# A PUT that omits one of these leaves it as it is, so that a deployment script cannot undo a pin.
KEPT_BY_PUT = (
    "sticky_seconds",
    "attribution",
    "pinned",
    "shards",
    "description",
    "short_label",
    "long_label",
    "signals",
    "log_candidates",
)
PUTTABLE = ("arms", "explore_floor", "holdout", "retention_seconds", "refund_seconds", *KEPT_BY_PUT)
PATCHABLE = (*PUTTABLE, "policy", "kappa", "horizon", "cap_rewards", "grace_seconds")
DEFAULT_REFUND_SECONDS = 90 * 86_400.0
OWN_ROUTES = ("short", "long", "void", "batch")  # under /feedback
EXAMPLE_DEFINITION: dict[str, Any] = {
    "arms": ["a", "b", "c"],
    "long_max": 200,
    "attribution": "last_pull",
    "signals": {"cart": {}},
}
_DERIVED = ("short_max", "retention_seconds", "refund_seconds", "unreported")

ExperimentName: TypeAlias = Annotated[str, Field(max_length=limits.NAME_LENGTH, pattern=EXPERIMENT_NAME)]
ArmName: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
SignalName: TypeAlias = Annotated[
    str,
    Field(max_length=limits.SIGNAL_NAME_LENGTH, pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"),
    Field(json_schema_extra={"not": {"enum": [*OWN_ROUTES]}}),
]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Maximum: TypeAlias = Annotated[float, Field(gt=0, le=limits.LARGEST_REWARD)]


def _may_be_written_1e6(number: object) -> object:
    return int(number) if isinstance(number, float) and number.is_integer() else number


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Holdout(Strict):
    arm: ArmName | None = Field(None, description="The control arm. Without one, the arms go in the order sent.")
    share: Share


class SignalTerms(Strict):
    max: Maximum = Field(1.0, description="Its largest total on one pull.")
    value: float = Field(
        0.0,
        ge=-limits.LARGEST_REWARD,
        le=limits.LARGEST_REWARD,
        description="What one unit adds to the objective, in the long reward's units. It may be negative.",
    )
    at_most: float | None = Field(None, ge=0, description="A guardrail on each arm's mean per pull.")
    at_least: float | None = Field(None, ge=0, description="A guardrail on each arm's mean per pull.")
    label: ArmName | None = Field(None, description="What people call it.")


class Definition(Strict):
    """After validation, defaults that depend on other fields are filled in."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE_DEFINITION]})

    catalog: bool = Field(False, description="Any candidate is an arm, so there is no list of them.")
    arms: list[ArmName] = Field([], max_length=limits.LIVE_ARMS, validate_default=True)
    policy: PolicyName = "thompson"
    kappa: Share = Field(0.0, description="The objective is long / long_max + kappa · short / short_max.")
    short_max: Maximum | None = Field(None, description="Defaults to kappa, or to 1 if kappa is 0.")
    long_max: Maximum = 1.0
    cap_rewards: bool = Field(False, description="Accept a long reward above long_max, and learn it as long_max.")
    horizon: Annotated[int, BeforeValidator(_may_be_written_1e6)] = Field(
        1_000_000, ge=1, le=10**15, description="The T in log T."
    )
    window_seconds: float = Field(604_800.0, ge=0.001, le=limits.LONGEST_SECONDS)
    grace_seconds: float = Field(0.0, ge=0, le=limits.LONGEST_SECONDS)
    retention_seconds: float | None = Field(
        None, gt=0, le=4 * limits.LONGEST_SECONDS, description="Defaults to twice the time that a pull is open."
    )
    refund_seconds: float | None = Field(
        None,
        ge=0,
        le=limits.LONGEST_SECONDS,
        description="A pull is kept for this long after a long reward. Defaults to 90 days, or to 0 with a retention.",
    )
    explore_floor: Share = 0.0
    holdout: Holdout | None = None
    unreported: Unreported | None = Field(
        None, description="Defaults to `zero` for thompson and uniform, else `ignore`."
    )
    sticky_seconds: float = Field(
        0.0, ge=0, le=limits.LONGEST_SECONDS, description="For this long, a select with the same unit repeats its pull."
    )
    attribution: Literal["last_pull", "last_click"] | None = Field(None, description="Allows feedback by unit.")
    pinned: ArmName | None = Field(None, description="An arm that gets all traffic where it is eligible.")
    shards: int = Field(1, ge=1, le=limits.SHARDS, description="Spreads the pulls over a Redis Cluster. It only rises.")
    description: str | None = Field(None, max_length=limits.DESCRIPTION_LENGTH)
    short_label: ArmName | None = Field(None, description="What people call the short reward, such as `clicks`.")
    long_label: ArmName | None = Field(None, description="What people call the long reward, such as `revenue`.")
    signals: dict[SignalName, SignalTerms] = Field(
        {}, max_length=limits.SIGNALS, description="Further signals by name. Post each to /feedback/NAME."
    )
    log_candidates: Share = Field(0.01, description="The share of the pulls that keep all their candidates.")

    _derived: frozenset[str] = frozenset()

    @property
    def derived(self) -> frozenset[str]:
        """The fields whose defaults were worked out from others."""
        return self._derived

    @field_validator("arms")
    @classmethod
    def _are_distinct(cls, arms: list[str], fields: ValidationInfo) -> list[str]:
        if arms and fields.data.get("catalog"):
            raise ValueError("a catalogue has no list of arms. Send them as the candidates of each select")
        if not arms and fields.data.get("catalog") is False:
            raise ValueError("list at least 1 arm, or set catalog to true. To change only some fields, use PATCH")
        for name, times in Counter(arms).most_common(1):
            if times > 1:
                raise ValueError(f"{name!r} is listed {times} times; names must be distinct")
        return arms

    @field_validator("policy")
    @classmethod
    def _can_rank(cls, policy: PolicyName, fields: ValidationInfo) -> PolicyName:
        if fields.data.get("catalog") and not POLICIES[policy].fills_slates:
            raise ValueError(f"{policy} needs a list of arms. A catalogue takes thompson or uniform")
        return policy

    @model_validator(mode="after")
    def _complete(self) -> Self:
        open_for = self.window_seconds + self.grace_seconds
        self._derived = frozenset(field for field in _DERIVED if getattr(self, field) is None)
        self.short_max = self.short_max or self.kappa or 1.0
        if self.refund_seconds is None:
            self.refund_seconds = DEFAULT_REFUND_SECONDS if self.retention_seconds is None else 0.0
        self.retention_seconds = self.retention_seconds or 2 * open_for
        self.unreported = self.unreported or ("zero" if self.policy in ("thompson", "uniform") else "ignore")
        if self.retention_seconds < open_for:
            raise ValueError(
                f"retention_seconds must be at least window_seconds + grace_seconds ({open_for:g}), "
                "or open pulls would be forgotten"
            )
        for field, arm in (("holdout.arm", self.holdout and self.holdout.arm), ("pinned", self.pinned)):
            if arm and not self.catalog and arm not in self.arms:
                raise ValueError(f"{field} {arm!r} must be one of arms")
        for name, terms in self.signals.items():
            self._check_signal(name, terms)
        return self

    def _check_signal(self, name: str, terms: SignalTerms) -> None:
        if name in OWN_ROUTES:
            raise ValueError(f"a signal cannot be called {name!r}: {', '.join(OWN_ROUTES)} are taken")
        if (terms.at_least or 0) > (terms.max if terms.at_most is None else min(terms.max, terms.at_most)):
            raise ValueError(f"signals.{name}.at_least cannot be above its at_most or its max")
        if abs(terms.value) * terms.max > limits.LARGEST_WEIGHT * self.long_max:
            raise ValueError(
                f"signals.{name}.value times its max can be at most {limits.LARGEST_WEIGHT:g} times long_max"
            )

    def differences(self, other: "Definition") -> list[str]:
        named = [it for it in Definition.model_fields if it in self.model_fields_set or it not in KEPT_BY_PUT]
        named = [it for it in named if it not in self.derived & {"refund_seconds", "unreported"}]
        return [field for field in named if getattr(self, field) != getattr(other, field)]


class _Patch(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"explore_floor": 0.05}]})

    @model_validator(mode="after")
    def _derives_nothing(self) -> Self:
        for field in self.model_fields_set.intersection(_DERIVED):
            if getattr(self, field) is None:
                raise ValueError(f"{field} cannot be null here: PATCH derives no default. Give its value")
        return self


def _optional_fields() -> dict[str, Any]:
    return {
        name: (
            Annotated[field.annotation, *field.metadata, None],
            Field(default_factory=lambda: None, description=field.description),
        )
        for name, field in Definition.model_fields.items()
    }


Patch = create_model(
    "Patch", __base__=_Patch, __doc__="Any fields of a definition. The others stay as they are.", **_optional_fields()
)
