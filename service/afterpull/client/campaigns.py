"""Splitting any number of selects, each with its own fields, into calls that the service takes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .batches import MOST_BYTES, MOST_ITEMS
from .bodies import converted, to_json
from .calls import Call, pulls_of
from .results import ApiError, ClientError, Id, Pull
from .values import id_text

_ROOM_FOR_NAMES = 4_096  # bytes
_ROW = re.compile(r"\brequests\.(\d+)")  # in a refusal, which counts from its own call's first


def select_calls(
    experiment: str, requests: Iterable[Mapping[str, Any]], request_id: Id | None
) -> Iterator[Call[list[Pull]]]:
    """The same requests are always split alike, so that a `request_id` finds each call's answer again."""

    def call() -> Call[list[Pull]]:
        its_id = None if request_id is None else f"{id_text(request_id)}:{first}"
        return Call(
            "POST", "/select/batch", pulls_of, {"experiment": experiment, "requests": rows, "request_id": its_id}
        )

    rows: list[dict[str, Any]] = []
    first = size = 0
    for number, request in enumerate(requests):
        try:
            row_size = len(to_json(row := converted(request))) + len(",")
        except ApiError as refusal:
            detail = f"requests.{number - first}: {refusal.detail}"
            raise ApiError(refusal.status, refusal.kind, detail, "requests") from None
        if rows and (len(rows) == MOST_ITEMS or size + row_size > MOST_BYTES - _ROOM_FOR_NAMES):
            yield call()
            rows, first, size = [], number, 0
        rows.append(row)
        size += row_size
    if rows:
        yield call()


@contextmanager
def gathering() -> Iterator[list[Pull]]:
    """Yields the list for the calls' pulls. An error keeps it, since those pulls have been made."""
    pulls: list[Pull] = []
    try:
        yield pulls
    except ClientError as error:
        error.pulls = pulls
        if isinstance(error, ApiError):
            error.detail = _ROW.sub(lambda found: f"requests.{len(pulls) + int(found[1])}", error.detail)
            error.args = error.status, error.kind, error.detail
        raise
