"""HTTP as proxies, probes and broken clients speak it."""

import os
import socket
import subprocess
import sys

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
