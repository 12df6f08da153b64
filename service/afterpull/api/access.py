"""Who may call what."""

import hashlib
import ipaddress
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from ..schema.problems import Problem

Role: TypeAlias = Literal["client", "reader", "admin"]

_KEY_ID_DIGITS = 8
_PROBES = ("/healthz", "/readyz")
_PAGES = ("/", "/docs", "/openapi.json", "/dashboard")
_ASSETS = ("/swagger/", "/static/")


def role_needed(method: str, path: str) -> Role | None:
    """None for what holds no data. A route that nobody thought of needs a key."""
    if method in ("GET", "HEAD"):
        return None if path in _PROBES or path in _PAGES or path.startswith(_ASSETS) else "reader"
    if method == "POST" and path.startswith("/experiments/") and path.endswith("/preview"):
        return "reader"
    return "client" if path.startswith(("/select", "/feedback/")) else "admin"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def key_id(authorization: str | None) -> str | None:
    """Names a key in logs without revealing it: the start of its SHA-256."""
    token = (authorization or "").partition(" ")[2].strip()
    return hashlib.sha256(token.encode("latin-1")).hexdigest()[:_KEY_ID_DIGITS] if token else None


class Access:
    def __init__(self, keys: Mapping[Role, Iterable[str]] | None = None, *, any_host: bool = False) -> None:
        # Keys are looked up by digest, so the time taken tells nothing about them.
        self._roles: dict[bytes, set[Role]] = {}
        for role, tokens in (keys or {}).items():
            for token in tokens:
                self._roles.setdefault(hashlib.sha256(token.encode()).digest(), set()).add(role)
        self._any_host = any_host

    def check(self, method: str, path: str, headers: Mapping[bytes, bytes]) -> None:
        if not self._roles:
            if path not in _PROBES:
                self._refuse_foreign_pages(headers)
        elif needed := role_needed(method, path):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            roles = self._roles.get(hashlib.sha256(token.strip()).digest())
            if not roles or scheme.lower() != b"bearer":
                raise Problem("unauthorized", f"Send a {needed} key in the header 'Authorization: Bearer KEY'.")
            if needed not in roles and "admin" not in roles:
                raise Problem("forbidden", f"This is a {' and '.join(sorted(roles))} key. Use a {needed} key.")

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
