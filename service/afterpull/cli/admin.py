"""`patch`, `changes` and `void`, which act on a running service."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument, Option

from ..client.clients import DEFAULT_URL
from ..schema.problems import InputError
from .remote import Key, Url, connected
from .terminal import show_table

_TEXT_FIELDS = ("pinned", "description", "short_label", "long_label")


def patch(
    experiment: str,
    fields: Annotated[list[str], Argument(metavar="FIELD=VALUE...", help="Such as pinned=b, or grace_seconds=86400.")],
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Change some fields of an experiment's definition. A value is JSON or plain text, and null clears a field."""
    changed = dict(map(_assignment, fields))
    with connected(url, key) as client:
        print(json.dumps(client.patch_experiment(experiment, **changed), indent=2))


def changes(experiment: str, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Show the changes to an experiment's definition."""
    with connected(url, key) as client:
        rows = [
            [change["time"], change["key"] or "", field, *(json.dumps(value, ensure_ascii=False) for value in values)]
            for change in client.changes(experiment)
            for field, values in change["fields"].items()
        ]
    show_table(f"Changes to {experiment}", ["time", "key", "field", "from", "to"], rows)


def void(
    experiment: str,
    start: Annotated[str | None, Option("--from", metavar="TIME", help="ISO 8601. No zone means UTC.")] = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="The first moment to keep.")] = None,
    unit: Annotated[str | None, Option(help="Only this user's pulls.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Take pulls out of the evidence, closed ones too: a day of bot traffic, or one user. It cannot be undone."""
    with connected(url, key) as client:
        print(f"Voided {client.void_pulls(experiment, start=_time(start), end=_time(end), unit=unit):,} pulls.")


def _assignment(text: str) -> tuple[str, Any]:
    field, equals, value = text.partition("=")
    if not equals or field == "name":
        raise InputError(f"{text!r} is not FIELD=VALUE for a field of the definition.")
    try:
        return field, value if field in _TEXT_FIELDS and value != "null" else json.loads(value)
    except ValueError:
        return field, value


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time such as 2027-01-31T09:30:00Z.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
