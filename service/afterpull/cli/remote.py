"""What the commands that ask a running service share."""

from typing import Annotated

from typer import Option

from ..client.clients import Client

Url = Annotated[str, Option(envvar="AFTERPULL_URL", help="The running service.")]
Key = Annotated[str | None, Option(envvar="AFTERPULL_KEY", help="A reader key; to change anything, an admin key.")]

_TIMEOUT = 600  # a void of many pulls takes minutes


def connected(url: str, key: str | None) -> Client:
    return Client(url, key=key, timeout=_TIMEOUT)
