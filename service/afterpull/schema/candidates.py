"""A request's candidates. There may be 25,000 values in them, so pydantic's core checks each, and no Python does."""

from collections import Counter
from typing import Annotated, Any, NotRequired, TypeAlias

import orjson
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, GetPydanticSchema, with_config
from pydantic_core import core_schema
from typing_extensions import TypedDict

from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.features import entries_of

from . import limits
from .definition import ArmName

_VALUE = core_schema.union_schema(
    [
        core_schema.str_schema(max_length=limits.ID_LENGTH, strict=True),
        core_schema.bool_schema(strict=True),
        core_schema.int_schema(gt=-(2**63), lt=2**63, strict=True),
        core_schema.float_schema(ge=-limits.LARGEST_REWARD, le=limits.LARGEST_REWARD, strict=True),
        core_schema.none_schema(),
    ],
    mode="left_to_right",
    custom_error_type="feature",
    custom_error_message=f"must be a string of at most {limits.ID_LENGTH} characters, a finite number of at most "
    f"{limits.LARGEST_REWARD:g} in size, a boolean or null. Flatten lists and objects",
)
_Name: TypeAlias = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
_Value: TypeAlias = Annotated[Any, GetPydanticSchema(lambda *_: _VALUE)]


@with_config(ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))
class Candidate(TypedDict):
    arm: ArmName
    features: NotRequired[Annotated[dict[_Name, _Value], Field(max_length=limits.CANDIDATE_FEATURES)] | None]
    boost: NotRequired[Annotated[float, Field(gt=0)] | None]


def _as_objects(candidates: object) -> object:
    if not isinstance(candidates, list):
        return candidates
    if len(candidates) > limits.CANDIDATES:
        raise ValueError(f"has {len(candidates)} entries; the limit is {limits.CANDIDATES}. Send the best ones")
    if (types := set(map(type, candidates))) == {dict}:
        return candidates
    if not types <= {str, dict}:
        raise ValueError('each must be the name of an arm, as a string, or an object such as {"arm": "17"}')
    return [{"arm": it} if isinstance(it, str) else it for it in candidates]


def _together(candidates: list[Candidate]) -> Candidates:
    arms, features, boosts = (entries_of(candidates, it) for it in ("arm", "features", "boost"))
    features = features if all(features) else [it or {} for it in features]
    if len(set(arms)) < len(arms):
        raise ValueError(f"{Counter(arms).most_common(1)[0][0]!r} is sent more than once; arms must be distinct")
    together = Candidates(arms, features, None if set(boosts) <= {None, 1} else [it or 1.0 for it in boosts])
    if len(together.encoded) > limits.CONTEXT_BYTES and (size := _largest(features)) > limits.CONTEXT_BYTES:
        raise ValueError(f"the features of one take {size} bytes as JSON; the limit is {limits.CONTEXT_BYTES}")
    return together


def _largest(features: list[dict[str, Any]]) -> int:
    return max(map(len, map(orjson.dumps, features)))


_Sent: TypeAlias = Annotated[list[ArmName | Candidate], Field(min_length=1, max_length=limits.CANDIDATES)]
_CHECKED = Annotated[
    list[Candidate],
    Field(min_length=1),
    BeforeValidator(_as_objects, json_schema_input_type=_Sent),
    AfterValidator(_together),
]
CheckedCandidates: TypeAlias = Annotated[Candidates, GetPydanticSchema(lambda _, schema_of: schema_of(_CHECKED))]
