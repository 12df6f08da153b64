"""From a store's URL to the store."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from .interface import Store, UnusableStoreError
from .redis.servers import Address, Servers
from .redis.store import RedisStore
from .redis.topology import Cluster, OneAddress, Sentinels, Topology
from .sqlite import SqliteStore

_SENTINEL_SECONDS = 0.5
_FORMS = (
    "sqlite:///PATH, redis://HOST:PORT/DB, redis+cluster://HOST:PORT,HOST:PORT or "
    "redis+sentinel://HOST:PORT,HOST:PORT/MASTER/DB, with rediss for TLS"
)


def store_at(url: str, timeout: float, *, accept_data_loss: bool = False) -> Store:
    """The store that a URL names. Nothing is opened yet. Errors never repeat the URL: it may hold a password."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return SqliteStore(rest[1:], timeout)
    transport, _, topology = scheme.partition("+")
    if transport in ("redis", "rediss") and topology in ("", "cluster", "sentinel"):
        try:
            return RedisStore(_topology(transport, topology, rest, timeout), timeout, accept_data_loss=accept_data_loss)
        except (ValueError, TypeError):
            pass
    raise UnusableStoreError(f"The store URL is not valid. Use {_FORMS}; percent-encode any password.")


def _topology(transport: str, topology: str, rest: str, timeout: float) -> Topology:
    url = urlsplit(f"//{rest}")
    credentials, at, hosts = url.netloc.rpartition("@")
    default_port = 26379 if topology == "sentinel" else 6379
    parsed = [urlsplit(f"//{host}") for host in hosts.split(",")]
    nodes = [Address(node.hostname or "localhost", node.port or default_port) for node in parsed]
    master, _, database = url.path[1:].partition("/") if topology == "sentinel" else ("", "", url.path[1:])

    options: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),  # Space retries, within the request's deadline
        "protocol": 2,
        "ssl": transport == "rediss",
        **parse_url(f"redis://{credentials}{at}?{url.query}"),
    }
    if topology == "cluster" and int(database or 0):
        raise UnusableStoreError("A Redis Cluster has only the database 0. Leave the number out of the store URL.")
    if topology == "cluster":
        return Cluster(_servers(options), nodes)
    if topology == "sentinel" and master:
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        # A sentinel's answer is small, so a silent one can be given up on soon.
        brief = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), min(timeout, _SENTINEL_SECONDS))
        return Sentinels(
            _servers(options | {"db": int(database or 0)}), _servers(options | login | brief), nodes, master
        )
    if topology or len(nodes) > 1:
        raise ValueError
    return OneAddress(_servers({"db": int(database or 0), **options}), nodes[0])


def _servers(options: dict[str, Any]) -> Servers:
    Redis(**options)  # raises for an unknown option, and connects to nothing
    return Servers(lambda address: Redis(host=address.host, port=address.port, **options).connection_pool)
