"""A client outlives outages, event loops and the main thread."""

import asyncio
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import httpx
import pytest

from afterpull.client import AsyncClient, Client, Pull
from loadtest import servers

OPTIONS = {"verify": False, "trust_env": False}


@pytest.fixture(scope="module")
def url(live_service):
    with Client(live_service.url, timeout=30, **OPTIONS) as client:
        client.put_experiment("connections", ["a"])
    return live_service.url


def output_of(script):
    ran = subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True, text=True, timeout=100)
    return ran.stdout + ran.stderr


@pytest.mark.anyio
@pytest.mark.parametrize("own_transport", [False, True])
async def test_a_request_that_is_cancelled_at_any_step_frees_its_connection(url, own_transport):
    limits = httpx.Limits(max_connections=1, max_keepalive_connections=0)
    transport = httpx.AsyncHTTPTransport(limits=limits, verify=False) if own_transport else None
    async with AsyncClient(url, timeout=5, limits=limits, transport=transport, **OPTIONS) as client:
        for steps in range(25):
            selecting = [asyncio.create_task(client.select("connections")) for _ in range(3)]
            for _ in range(steps):
                await asyncio.sleep(0)
            for task in selecting:
                task.cancel()
            await asyncio.wait(selecting)
            assert (await client.select("connections", fallback="house")).arm == "a"


@pytest.mark.anyio
@pytest.mark.parametrize(("limit", "expected"), [(3, 3), (None, 120)])
async def test_the_callers_limit_on_connections_holds(limit, expected):
    active, counts = set(), []

    async def answer(request):
        active.add(request)
        await asyncio.sleep(0)
        counts.append(len(active))
        active.remove(request)
        return httpx.Response(200, json={})

    options = {"limits": httpx.Limits(max_connections=limit), "transport": httpx.MockTransport(answer)}
    async with AsyncClient(timeout=20, **options, **OPTIONS) as client:
        await asyncio.gather(*(client.stats("ads") for _ in range(120)))
    assert max(counts) == expected


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_pulls_resume_after_the_service_was_frozen_under_load(tmp_path, kind):
    loop, client_options = asyncio.get_running_loop(), {"limits": httpx.Limits(max_connections=20), **OPTIONS}
    with servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db") as service, ThreadPoolExecutor(250) as threads:
        httpx.put(f"{service.url}/experiments/ads", json={"arms": ["a"]}, timeout=30, **OPTIONS)
        client = kind(service.url, **client_options)

        def select():
            if kind is Client:
                return loop.run_in_executor(threads, lambda: client.select("ads", fallback="house"))
            return asyncio.create_task(client.select("ads", fallback="house"))

        service.signal(signal.SIGSTOP)
        frozen = []
        for _ in range(40):
            frozen += [select() for _ in range(20)]
            await asyncio.sleep(0.1)
        assert set(await asyncio.gather(*frozen)) == {Pull("house")}
        service.signal(signal.SIGCONT)

        deadline = time.monotonic() + 20
        while Pull("house") in await asyncio.gather(*(select() for _ in range(20))):
            assert time.monotonic() < deadline
        client.close() if kind is Client else await client.aclose()


def test_event_loops_share_a_client_and_each_closes_its_own_connections(url):
    script = f"""
import asyncio, gc, logging, socket
from concurrent.futures import ThreadPoolExecutor
from afterpull.client import AsyncClient
logging.getLogger("asyncio").setLevel("ERROR")
client = AsyncClient({url!r}, timeout=10, retries=0, **{OPTIONS})
async def visit():
    return {{pull.arm for pull in await asyncio.gather(*(client.select("connections", fallback="x") for _ in "ab"))}}
arms = [asyncio.run(visit()) for _ in range(4)]
with ThreadPoolExecutor(3) as threads:
    arms += threads.map(lambda _: asyncio.run(visit()), range(9))
gc.collect()
alive = lambda kind: [it for it in gc.get_objects() if isinstance(it, kind)]
print(set.union(*arms), [it for it in alive(socket.socket) if it.fileno() >= 0], len(alive(asyncio.BaseEventLoop)))
asyncio.run(client.aclose())
"""
    assert output_of(script) == "{'a'} [] 1\n"


def test_a_thread_may_outlive_the_main_one(url):
    script = f"""
import asyncio, logging, threading
logging.getLogger("afterpull.client").setLevel("ERROR")
logging.getLogger("asyncio").setLevel("ERROR")
from afterpull.client import AsyncClient, Client
def late():
    threading.main_thread().join()
    with Client({url!r}, timeout=10, **{OPTIONS}) as client:
        print(client.select("connections", fallback="x").arm)
    loop = asyncio.new_event_loop()
    for address in ({url!r}, {url.replace("127.0.0.1", "localhost")!r}):
        client = AsyncClient(address, timeout=10, **{OPTIONS})
        print(loop.run_until_complete(client.select("connections", fallback="x")).arm)
        loop.run_until_complete(client.aclose())
    loop.close()
threading.Thread(target=late).start()
"""
    assert output_of(script) == "a\na\nx\n"  # asyncio can look no name up by then


def test_the_deadline_covers_a_name_lookup_after_the_main_thread_has_ended():
    if (3, 12) <= sys.version_info < (3, 12, 3):
        pytest.skip("this Python starts no thread at that point")
    script = f"""
import socket, threading
from afterpull.client import Client
socket.getaddrinfo = lambda *_: threading.Event().wait()
def late():
    threading.main_thread().join()
    print(Client("http://localhost", timeout=0.05, **{OPTIONS}).select("ads", fallback="x").arm)
threading.Thread(target=late).start()
"""
    assert output_of(script) == "x\nServing the fallback arm: TimeoutError\n"


def test_a_process_that_can_start_no_thread_still_gets_pulls(url, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(Thread, "start", refuse)
    with Client(url, timeout=20, limits=httpx.Limits(max_connections=1), **OPTIONS) as client:
        assert [client.select("connections", fallback="house").arm for _ in range(2)] == ["a", "a"]


@pytest.mark.anyio
async def test_closing_ends_the_requests_that_are_under_way():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        options = {"limits": httpx.Limits(max_connections=1), "timeout": 60, **OPTIONS}
        client = AsyncClient(f"http://127.0.0.1:{listener.getsockname()[1]}", **options)
        selecting = asyncio.gather(*(client.select("ads", fallback="house") for _ in range(2)))
        with (await asyncio.get_running_loop().sock_accept(listener))[0] as line:
            await asyncio.get_running_loop().sock_recv(line, 1)
            await client.aclose()
            assert await asyncio.wait_for(selecting, 10) == [Pull("house")] * 2
    with pytest.raises(RuntimeError, match="closed"):
        await client.select("ads", fallback="house")
