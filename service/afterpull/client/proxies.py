"""Naming the proxy that httpx takes from the environment. Few callers know that their requests go through it."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.request import getproxies_environment

import httpx

_OWN_ROUTE = ("proxy", "proxies", "transport", "mounts")  # httpx's options


def proxy_advice(url: str, options: Mapping[str, Any]) -> str:
    """The variable, the proxy's host and the remedy, or an empty string if requests to `url` use no such proxy."""
    if not options.get("trust_env", True) or any(options.get(name) for name in _OWN_ROUTE):
        return ""
    service, proxies = httpx.URL(url), getproxies_environment()
    scheme = service.scheme if service.scheme in proxies else "all"
    if scheme not in proxies or any(_exempts(entry, service) for entry in proxies.get("no", "").split(",")):
        return ""
    # Lower case sorts last, and it wins where both are set.
    variable = max(name for name in os.environ if name.lower() == f"{scheme}_proxy")
    exemptions = "no_proxy" if "no_proxy" in os.environ else "NO_PROXY"
    host = proxies[scheme].rpartition("@")[2].rpartition("://")[2].partition("/")[0]
    return (
        f"The request went to the proxy {host}, which {variable} names. "
        f"To go direct, add {service.host} to {exemptions}, or pass the client trust_env=False."
    )


def _exempts(entry: str, service: httpx.URL) -> bool:
    """By httpx's rules for NO_PROXY, which differ from urllib's."""
    name = entry.strip().lower().rpartition("://")[2]
    hosts = (service.host, service.netloc.decode())
    return name == "*" or (bool(name) and any(it == name or it.endswith("." + name.lstrip(".")) for it in hosts))
