"""A call's fields as JSON. A field that cannot be sent is refused here, as the service would refuse it."""

import json
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from .results import ApiError
from .values import arm_name, arm_names, candidates, features, id_text, is_missing, time_text, whole_number

# These fields are left out when they are missing. All others are sent as they are, since a definition's may be null.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "context": features,
    "candidates": candidates,
    "arm": arm_name,
    "reward": float,
    "revision": lambda revision: whole_number(revision) or None,  # only a long reward may have one
    **dict.fromkeys(("experiment", "pull_id"), lambda name: name),
    **dict.fromkeys(("arms", "eligible"), arm_names),
    **dict.fromkeys(("unit", "event_id", "request_id"), id_text),
    **dict.fromkeys(("occurred_at", "from", "to"), time_text),
}
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(body: Mapping[str, Any] | None) -> bytes | None:
    if body is None:
        return None
    fields = converted(body)
    if "request_id" in body and not fields.get("request_id"):
        fields["request_id"] = uuid.uuid4().hex  # so that a retry returns the first attempt's pulls, and makes no more
    return to_json(fields)


def converted(body: Mapping[str, Any]) -> dict[str, Any]:
    fields = {}
    for name, value in body.items():
        try:
            if name not in _CONVERSIONS:
                fields[name] = value
            elif not is_missing(value) and (plain := _CONVERSIONS[name](value)) is not None:
                fields[name] = plain
        except Exception as error:  # the value may be any object, with methods that raise anything
            raise unsendable(name, error) from error
    return fields


def to_json(fields: Mapping[str, Any]) -> bytes:
    try:
        return _JSON.encode(fields).encode()
    except (ValueError, TypeError, RecursionError):
        for name, value in fields.items():
            try:
                _JSON.encode({name: value}).encode()
            except (ValueError, TypeError, RecursionError) as error:
                raise unsendable(name, error) from None
        raise


def unsendable(field: str, error: Exception) -> ApiError:
    cause = "it has a lone surrogate, which is half of a character" if isinstance(error, UnicodeEncodeError) else error
    return ApiError(422, "invalid", f"{field} cannot be sent: {cause}.", field)
