"""HTTP as proxies, probes and broken clients speak it."""

import os
import re
import socket
import subprocess
import sys
import time

import httpx
import pytest

from afterpull.client import Client
from loadtest import servers
from tests.harness import refusal


@pytest.fixture
def http(live_service):
    with httpx.Client(base_url=live_service.url, timeout=30) as client:
        client.put("/experiments/http", json={"arms": ["a"]})
        yield client


def test_head_works_wherever_get_does_and_allow_is_complete(http):
    for path in ("/healthz", "/readyz", "/experiments/http", "/experiments/http/stats", "/dashboard", "/docs"):
        answer = http.head(path)
        assert (answer.status_code, answer.content) == (200, b"") and int(answer.headers["content-length"]) > 0
    assert http.post("/experiments/http").headers["allow"] == "DELETE, GET, HEAD, PATCH, PUT"
    assert http.get("/select").headers["allow"] == "POST"


def test_a_name_with_a_slash_gets_the_naming_rule(http):
    for answer in (http.put("/experiments/a/b", json={"arms": ["a"]}), http.get("/experiments/http%2Fstats")):
        assert "slash" in refusal(answer, 422)


def select_request(headers=b"Content-Type: application/json\r\n", path=b"/select", body=b'{"experiment": "http"}'):
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s" % (path, headers, len(body), body)


def answers_to(service, *packets):
    """Until the service closes the connection. What differs between any two answers is left out."""
    with socket.create_connection(("127.0.0.1", service.port), 20) as line:
        for packet in packets:
            line.sendall(packet)
            time.sleep(0.02)
        received = b"".join(iter(lambda: line.recv(65_536), b""))
    return re.sub(rb'date: .*\r\n|"(pull_id|expires_at)":"[^"]*"', b"", received).split(b"HTTP/1.1 ")[1:]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"headers": b""},
        {"headers": b"Content-Type: application/json\r\nOrigin: http://other.example\r\n"},
        {"body": b'{"experiment": "none"}'},
        {"body": b'{"experiment":'},
    ],
)
def test_a_decision_has_the_same_answer_with_and_without_asgi(http, live_service, fields):
    """A query takes a request through ASGI, and so does having to wait for another."""
    usual, last = select_request(**fields), b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n"
    expected = answers_to(live_service, select_request(path=b"/select?a", **fields) * 3 + last)
    assert len(expected) == 4
    assert answers_to(live_service, usual, usual[:-5], usual[-5:] + usual[:20], usual[20:], last) == expected
    assert answers_to(live_service, usual * 3 + last) == expected


def test_huge_headers_are_refused(http):
    assert http.get("/healthz", headers={"padding": "x" * 70_000}).status_code == 431
    assert http.get("/healthz", headers={"padding": "x" * 60_000}).status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("sent", [b"GET /healthz HTT", b"POST /select HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"])
def test_a_half_sent_request_is_closed(tmp_path, sent):
    script = "from afterpull.schema import limits; limits.REQUEST_SECONDS = 0.5; from afterpull.cli import main; main()"
    command = [sys.executable, "-c", script, "serve", "--store", f"sqlite:///{tmp_path}/a.db"]
    with (
        servers.WebServer(command, tmp_path) as service,
        socket.create_connection(("127.0.0.1", service.port), 20) as line,
    ):
        line.sendall(sent)
        assert line.recv(100) == b""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_processes_that_fork_from_a_used_client_get_their_own_answers(live_service):
    with Client(live_service.url, timeout=30) as client:
        client.put_experiment("forks", list("abcd"))
    script = f"""
import os
from afterpull.client import Client
client = Client({live_service.url!r}, timeout=10, retries=0)
client.select("forks", fallback="x")
for arm in "abcd":
    if not os.fork():
        os._exit(any(client.select("forks", eligible=[arm], fallback="x").arm != arm for _ in range(40)))
print([os.wait()[1] for _ in "abcd"])
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100).stdout
        == "[0, 0, 0, 0]\n"
    )
