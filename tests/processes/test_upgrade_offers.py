"""A request that offers another protocol, as Java's client and `curl --http2` do, is served as HTTP/1.1."""

import asyncio
import json
import re
import socket
import subprocess
from unittest.mock import Mock

import httpx
import pytest
import uvicorn
from uvicorn.server import ServerState

from afterpull.schema import limits
from afterpull.server.protocol import LimitedProtocol

pytestmark = pytest.mark.anyio

OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
CHUNKED = b"POST / HTTP/1.1\r\n%sTransfer-Encoding: chunked\r\n\r\n2\r\ntw\r\n1\r\no\r\n0\r\n\r\n" % OFFER


def post(body, headers=OFFER, start=b"POST / HTTP/1.1"):
    return b"%s\r\n%sContent-Length: %d\r\n\r\n%s" % (start, headers, len(body), body)


async def echo(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % (len(body) + 2))]}
    )
    await send({"type": "http.response.body", "body": b"<%s>" % body})


async def answers_to(*packets):
    """The status and the echo of each answer. A real socket would not keep the packets apart."""
    state, transport = ServerState(), Mock(get_extra_info=lambda name, default=None: default)
    transport.is_closing = lambda: transport.close.called
    protocol = LimitedProtocol(uvicorn.Config(echo, ws="none", log_config=None, proxy_headers=False), state, {})
    protocol.connection_made(transport)
    for packet in packets:
        if not transport.is_closing():
            protocol.data_received(packet)
            await asyncio.sleep(0)
    while state.tasks:
        await asyncio.wait_for(asyncio.gather(*state.tasks), 5)
        await asyncio.sleep(0)
    protocol.connection_lost(None)
    written = b"".join(call.args[0] for call in transport.write.call_args_list)
    return [
        int(status) if status else body for status, body in re.findall(rb"(?s)HTTP/1.1 (?!200)(\d+)|<(.*?)>", written)
    ]


async def test_requests_may_follow_each_other_and_be_split_anywhere(caplog):
    stream = post(b"one") + CHUNKED + post(b"three", b"") + b"GET / HTTP/1.1\r\n%s\r\n" % OFFER
    splits = [(stream[:at], stream[at:]) for at in range(1, len(stream))]
    for packets in [[stream], [bytes([byte]) for byte in stream], *splits]:
        assert await answers_to(*packets) == [b"one", b"two", b"three", b""]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("protocol", [b"websocket", b"TLS/1.2", b"h2c\r\nUPGRADE: other"])
async def test_any_offer_is_passed_over(protocol):
    assert await answers_to(post(b"one", b"Connection: upgrade\r\nUpgrade: %s\r\n" % protocol) * 2) == [b"one"] * 2


async def test_a_last_request_may_make_an_offer():
    assert await answers_to(post(b"one", OFFER + b"Connection: close\r\n")) == [b"one"]
    assert await answers_to(post(b"one", start=b"POST / HTTP/1.0")) == [b"one"]


async def test_a_client_that_waits_for_100_continue_gets_it_once():
    request = post(b"one", OFFER + b"Expect: 100-continue\r\n")
    assert await answers_to(request[:-3], request[-3:]) == [100, b"one"]


async def test_a_body_is_never_taken_for_a_request():
    inner = post(b"inner", b"")
    assert await answers_to(post(inner)[: -len(inner)], inner) == [inner]


@pytest.mark.parametrize("target", [b"localhost:1", b"/"])
@pytest.mark.parametrize("headers", [b"", OFFER])
async def test_connect_is_refused(target, headers):
    assert await answers_to(b"CONNECT %s HTTP/1.1\r\n%s\r\n" % (target, headers)) == [400]


@pytest.mark.parametrize("headers", [b"", OFFER])
async def test_the_limit_on_headers_counts_the_head_and_not_the_body(headers):
    padded, large = post(b"one", headers + b"Padding: %s\r\n" % (b"x" * limits.HEADER_BYTES)), b"x" * 100_000
    assert await answers_to(padded) == await answers_to(padded[:40_000], padded[40_000:]) == [431]
    assert await answers_to(post(b"one"), padded) == [b"one", 431]
    request = post(large, headers)
    for at in range(len(request) - len(large) - 4, len(request) - len(large) + 1):
        assert await answers_to(request[:at], request[at:]) == [large]


@pytest.fixture
def selection(live_service):
    httpx.put(f"{live_service.url}/experiments/offers", json={"arms": ["a"]}, timeout=30, verify=False)
    return json.dumps({"experiment": "offers"})


def test_curl_is_served_twice_on_one_connection(live_service, selection, program):
    options = ["--http2", "-sS", "--noproxy", "*", "-H", "Content-Type: application/json", "-d", selection]
    command = [program("curl"), *options, "-w", "[%{http_code} %{num_connects}]", *[f"{live_service.url}/select"] * 2]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout

    assert re.findall(r"\[(.*?)\]", printed) == ["200 1", "200 0"]
    assert "Unsupported upgrade" not in live_service.log.read_text()


def test_pipelined_offers_are_served_over_a_socket(live_service, selection):
    headers = OFFER + b"Content-Type: application/json\r\n"
    first, last = (
        post(selection.encode(), headers + more, b"POST /select HTTP/1.1") for more in (b"", b"Connection: close\r\n")
    )
    with socket.create_connection(("127.0.0.1", live_service.port), 20) as line, line.makefile("rb") as answers:
        line.sendall(first * 2 + last)
        assert answers.read().count(b'"arm":"a"') == 3
