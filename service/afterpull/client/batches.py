"""Splitting any number of feedback items into calls that the service takes."""

from collections.abc import Iterable, Iterator
from typing import Any

from .bodies import converted, to_json
from .calls import SKIPPED, Call, fields_of, is_skipped, receipt_of
from .results import ApiError, Feedback, Receipt

# The service's limits, which the client cannot import.
MOST_ITEMS = 1_000
MOST_BYTES = 1_000_000


def batches(items: Iterable[Feedback]) -> Iterator[Call[list[Receipt]]]:
    """The calls' receipts, end to end, are those of the items. One that cannot be sent fails alone."""
    entries: list[dict[str, Any] | Receipt] = []
    size = 0
    for item in items:
        entry, item_size = _entry(item)
        if len(entries) == MOST_ITEMS or size + item_size > MOST_BYTES:
            yield _call(entries)
            entries, size = [], 0
        entries.append(entry)
        size += item_size
    yield _call(entries)


def _entry(item: Feedback) -> tuple[dict[str, Any] | Receipt, int]:
    if is_skipped(item):
        return SKIPPED, 0
    try:
        fields = converted({"kind": item.kind, **fields_of(item)})
        size = len(to_json(fields)) + len(",")
    except ApiError as refusal:
        return Receipt(refusal.kind, refusal.status, detail=refusal.detail), 0
    return (fields, size) if size <= MOST_BYTES else (Receipt("too_large", 413, detail="The item is too large."), 0)


def _call(entries: list[dict[str, Any] | Receipt]) -> Call[list[Receipt]]:
    sent = [entry for entry in entries if isinstance(entry, dict)]

    def read(answer: Any) -> list[Receipt]:
        results = iter(answer["results"] if sent else ())
        return [entry if isinstance(entry, Receipt) else receipt_of(next(results)) for entry in entries]

    return Call("POST", "/feedback/batch" if sent else None, read, {"items": sent})
