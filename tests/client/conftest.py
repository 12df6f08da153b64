import inspect
import socket

import httpx
import pytest

from afterpull.client import AsyncClient, Client


class Either:
    """Lets one test await the methods of the sync client and of the async one."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self._client, name)(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return call


@pytest.fixture(params=[Client, AsyncClient], ids=["sync", "async"])
async def client_for(request):
    made = []

    def make(url="http://127.0.0.1", answer=None, **options):
        transport = {"transport": httpx.MockTransport(answer)} if answer else {}
        made.append(
            Either(request.param(url, **{"verify": False, "trust_env": False, "timeout": 20, **options}, **transport))
        )
        return made[-1]

    yield make
    for client in made:
        await (client.close() if request.param is Client else client.aclose())


@pytest.fixture
def name(request):
    return f"{request.node.name} ü?#%"


@pytest.fixture
def silent_server():
    """It accepts connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
