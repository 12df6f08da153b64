"""A request's context, checked and put into its canonical bytes in one pass."""

from typing import Annotated, TypeAlias

from pydantic import PlainValidator, WithJsonSchema

from afterpull_policies.evidence.contexts import NO_FEATURES
from afterpull_policies.evidence.features import encode_features

from . import limits

_FEATURE = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "null")]}
_SCHEMA = {
    "description": "What is known of the visitor. Strings and booleans are categories, and numbers are quantities.",
    "anyOf": [{"type": "object", "maxProperties": limits.FEATURES, "additionalProperties": _FEATURE}, {"type": "null"}],
}


def _checked(features: object) -> bytes:
    """Empty if nothing is known. Messages never repeat a value: it may be personal."""
    if features is None:
        return b""
    if not isinstance(features, dict):
        raise ValueError('must be an object, such as {"device": "mobile", "age": 31}')
    if len(features) > limits.FEATURES:
        raise ValueError(f"has {len(features)} features; the limit is {limits.FEATURES}")
    for name, value in features.items():
        if not 0 < len(name) <= limits.NAME_LENGTH:
            raise ValueError(f"a feature's name must have 1 to {limits.NAME_LENGTH} characters")
        if isinstance(value, str):
            if len(value) > limits.ID_LENGTH:
                raise ValueError(f"{name!r} has over {limits.ID_LENGTH} characters")
        elif not isinstance(value, int | float | None):
            raise ValueError(f"{name!r} must be a string, a number, a boolean or null. Flatten lists and objects")
        elif value is not None and not abs(value) <= limits.LARGEST_REWARD:
            raise ValueError(f"{name!r} must be a finite number, at most {limits.LARGEST_REWARD:g} in size")
    if len(encoded := encode_features(features)) > limits.CONTEXT_BYTES:
        raise ValueError(f"takes {len(encoded)} bytes as JSON; the limit is {limits.CONTEXT_BYTES}")
    return b"" if encoded == NO_FEATURES else encoded


EncodedContext: TypeAlias = Annotated[bytes, PlainValidator(_checked), WithJsonSchema(_SCHEMA)]
