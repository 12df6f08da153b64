"""Who may call what."""

import ipaddress
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from ..schema.problems import Problem
from .keys import ANYONE, Key, KeysFile, Role, digest_of, unnamed_keys

_PROBES = ("/healthz", "/readyz")
_PAGES = ("/", "/docs", "/openapi.json", "/dashboard")
_READS_BY_POST = (["preview"], ["pulls", "search"])
DECISION_ROUTES = ("/select", "/feedback/", "/ofrep/")
_ASSETS = ("/swagger/", "/static/")


def role_needed(method: str, path: str) -> Role | None:
    """None for what holds no data. A route that nobody thought of needs a key."""
    if method in ("GET", "HEAD"):
        return None if path in _PROBES or path in _PAGES or path.startswith(_ASSETS) else "reader"
    if method == "POST" and path.startswith("/experiments/") and path.split("/")[3:] in _READS_BY_POST:
        return "reader"
    return "client" if path.startswith(DECISION_ROUTES) else "admin"


def unauthorized(needed: Role) -> Problem:
    return Problem("unauthorized", f"Send {_a(needed)} key in the header 'Authorization: Bearer KEY'.")


def wrong_role(roles: Iterable[Role], needed: Role) -> Problem:
    return Problem("forbidden", f"This is a {' and '.join(sorted(roles))} key. Use {_a(needed)} key.")


def _a(role: Role) -> str:
    return "an admin" if role == "admin" else f"a {role}"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(
        self, keys: Mapping[Role, Iterable[str]] | None = None, *, file: Path | None = None, any_host: bool = False
    ) -> None:
        self._unnamed = unnamed_keys(keys or {})
        self.file = KeysFile(file, self._unnamed) if file else None
        self._any_host = any_host

    def check(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> Key:
        """The caller's key, if its role allows this route. `scope.py` keeps it to its experiments."""
        if not (keys := self.file.keys() if self.file else self._unnamed):
            if path not in _PROBES:
                self._refuse_foreign_pages(headers)
            return ANYONE
        if not (needed := role_needed(method, path)):
            return ANYONE
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if (key := keys.get(digest_of(token.strip()))) is None or scheme.lower() != b"bearer":
            raise unauthorized(needed)
        if needed not in key.roles and "admin" not in key.roles:
            raise wrong_role(key.roles, needed)
        return key

    def _refuse_foreign_pages(self, headers: Mapping[bytes, bytes]) -> None:
        """A page on another site shows in Origin; one that has pointed its own name at loopback, in Host."""
        host = headers.get(b"host", b"localhost")
        if not (self._any_host or _names_loopback(host)):
            raise Problem("forbidden", "With no keys, the Host must be localhost. Set keys, or pass --no-auth.")
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            raise Problem(
                "forbidden", "A web page on another origin may not call this service. Call it from a backend."
            )


@lru_cache(maxsize=64)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode("latin-1")).hostname or "")
    except ValueError:
        return False
