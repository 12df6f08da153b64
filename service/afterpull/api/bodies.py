"""Reading a request's body, and saying why one is not JSON.

The causes are looked for only after a parser has failed, so a good body pays nothing for them.
"""

import json
import re
from collections.abc import Mapping
from typing import TypeAlias

import orjson
from pydantic import BaseModel, ValidationError
from starlette.types import Receive

from ..schema import limits
from ..schema.messages import FeedbackBatch
from ..schema.problems import Problem, invalid

Headers: TypeAlias = Mapping[bytes, bytes]
_Location: TypeAlias = tuple[str | int, ...]

_GZIP_MAGIC = b"\x1f\x8b"
_COMPRESSION = re.compile(rb"gzip|deflate|br|zstd|compress", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")  # the parser has joined the pairs


async def read_body(headers: Headers, receive: Receive) -> bytes:
    size, parts, more = int(headers.get(b"content-length", 0)), [], True
    received = 0
    while more and max(size, received) <= limits.BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Problem("bad_request", "The connection closed before the body was complete.")
        parts.append(message.get("body", b""))
        received, more = received + len(parts[-1]), message.get("more_body", False)
    if max(size, received) > limits.BODY_BYTES:
        raise Problem("too_large", f"A body may have {limits.BODY_BYTES} bytes. Send smaller batches.")
    require_json(headers, body := b"".join(parts))
    return body


def require_json(headers: Headers, body: bytes) -> None:
    """A browser will not send this type to another origin without asking first."""
    if body and headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        _refuse_compressed(headers, body)
        raise Problem("unsupported_media_type", "Send the header 'Content-Type: application/json'.")


def salvage(model: type[BaseModel], headers: Headers, body: bytes, error: ValidationError) -> BaseModel:
    """Raise the problem with a body that failed validation, unless it is a batch in which only items are at fault."""
    errors = error.errors()
    if errors[0]["type"] == "json_invalid":
        document = _parse_leniently(headers, body)
        items = document.get("items") if model is FeedbackBatch and isinstance(document, dict) else None
        faults = {}
        if isinstance(items, list):
            faults = {index: fault for index, item in enumerate(items) if (fault := _lone_surrogate(item))}
            for index, fault in faults.items():
                items[index] = fault
        if fault := _lone_surrogate(document):
            raise fault from None
        if faults:
            try:
                return model.model_validate(document)
            except ValidationError as other:
                errors = other.errors()
    raise invalid(errors) from None


def refuse_unreadable(headers: Headers, body: bytes) -> None:
    """For FastAPI's routes. Its parser accepts a lone surrogate, which can then be neither stored nor answered."""
    try:
        orjson.loads(body)
    except orjson.JSONDecodeError:
        if fault := _lone_surrogate(_parse_leniently(headers, body)):
            raise fault from None


def _parse_leniently(headers: Headers, body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        _refuse_compressed(headers, body)
        return None


def _refuse_compressed(headers: Headers, body: bytes) -> None:
    if body.startswith(_GZIP_MAGIC) or _COMPRESSION.search(headers.get(b"content-encoding", b"")):
        raise Problem(
            "unsupported_media_type",
            "The body is compressed, and the service reads only plain JSON. "
            "Turn off the compression of requests in your HTTP client or proxy.",
        ) from None


def _lone_surrogate(document: object) -> Problem | None:
    if (location := _locate_surrogate(document)) is None:
        return None
    printable = tuple(it.encode(errors="backslashreplace").decode() if isinstance(it, str) else it for it in location)
    message = "has a lone surrogate, which is half of a character. Cut text only between whole characters"
    return invalid([{"type": "string_unicode", "loc": printable, "msg": message}])


def _locate_surrogate(document: object) -> _Location | None:
    """Depth first with a stack of its own, since a body may nest as deeply as Python can recurse."""
    location: list[str | int] = []
    levels = [iter([(0, document)])]
    while levels:
        for step, value in levels[-1]:
            if any(isinstance(it, str) and _SURROGATE.search(it) for it in (step, value)):
                return (*location, step)[1:]
            if value and isinstance(value, dict | list):
                location.append(step)
                levels.append(iter(value.items()) if isinstance(value, dict) else enumerate(value))
                break
        else:
            levels.pop()
            del location[-1:]
    return None
