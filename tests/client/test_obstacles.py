"""Gateways, proxies and certificates between the client and the service."""

import os
import re
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from afterpull.client import ApiError, ClientError, Pull, UnavailableError

pytestmark = pytest.mark.anyio


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_error(403)

    def log_message(self, *arguments):
        pass


@contextmanager
def refusing_server(tls=None):
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def set_variable(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


@pytest.mark.parametrize("status", [404, 503])
@pytest.mark.parametrize(
    "body",
    [b'{"type": "about:blank", "title": "No route"}', b'{"type": "urn:gateway:invalid", "detail": null}', b"[]", b"{"],
)
async def test_a_gateways_own_problem_document_is_an_outage(client_for, status, body):
    headers = {"content-type": "application/problem+json"}
    client = client_for(answer=lambda request: httpx.Response(status, headers=headers, content=body), retries=0)

    assert await client.select("ads", fallback="house") == Pull("house")
    with pytest.raises(ApiError if status == 404 else UnavailableError):
        await client.select("ads")


async def test_a_wrong_key_is_not_hidden_by_the_fallback(client_for):
    problem = {"type": "urn:afterpull:problem:unauthorized", "detail": "Send a client key."}
    headers = {"content-type": "application/problem+json"}
    client = client_for(answer=lambda request: httpx.Response(401, headers=headers, json=problem))

    with pytest.raises(ApiError, match="Send a client key"):
        await client.select("ads", fallback="house")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_a_dead_proxy_is_named_without_its_password(client_for, set_variable, closed_port, caplog, variable):
    set_variable(variable, f"http://ada:secret@127.0.0.1:{closed_port}")
    client = client_for(f"http://localhost:{closed_port}", trust_env=True, retries=0)

    assert await client.select("ads", fallback="house") == Pull("house")
    with pytest.raises(UnavailableError) as failed:
        await client.select("ads")
    for message in (caplog.text, str(failed.value)):
        assert f"proxy 127.0.0.1:{closed_port}, which {variable} names" in message
        assert "add localhost to NO_PROXY" in message and not re.search("ada|secret", message)


async def test_a_proxy_that_refuses_is_named(client_for, set_variable, closed_port, caplog):
    with refusing_server() as port:
        set_variable("HTTP_PROXY", f"127.0.0.1:{port}")
        await client_for(f"http://localhost:{closed_port}", trust_env=True).select("ads", fallback="house")

    assert f"Forbidden. The request went to the proxy 127.0.0.1:{port}" in caplog.text


@pytest.mark.parametrize("exempt", ["", "*", "a,*", "localhost", "a, LOCALHOST", ".localhost", "host", "localhost:1"])
@pytest.mark.parametrize("trust_env", [True, False])
async def test_a_proxy_is_named_only_if_it_is_used(client_for, set_variable, closed_port, exempt, trust_env):
    with refusing_server() as port, pytest.raises(ClientError) as failed:
        set_variable("HTTP_PROXY", f"http://127.0.0.1:{port}")
        set_variable("NO_PROXY", exempt)
        await client_for(f"http://localhost:{closed_port}", trust_env=trust_env, retries=0).select("ads")

    assert ("HTTP_PROXY" in str(failed.value)) == ("Forbidden" in str(failed.value))


@pytest.fixture
def private_authority(program, tmp_path):
    """Serves with a certificate from an authority that has these extensions, and gives a context that trusts it."""

    @contextmanager
    def serve(*extensions):
        def issue(name, *arguments):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
            command = [program("openssl"), "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem"]
            subprocess.run([*command, *arguments], cwd=tmp_path, check=True, capture_output=True)

        issue("authority", *(f"-addext={it}" for it in extensions))
        leaf = ("-addext=subjectAltName=IP:127.0.0.1", "-addext=basicConstraints=CA:FALSE")
        issue("server", "-CA", "authority.pem", "-CAkey", "authority.key", *leaf)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
        trusting = ssl.create_default_context(cafile=tmp_path / "authority.pem")
        trusting.verify_flags |= ssl.VERIFY_X509_STRICT  # as from Python 3.13 on
        with refusing_server(tls) as port:
            yield f"https://127.0.0.1:{port}", trusting

    return serve


async def test_the_strict_check_is_explained_and_both_remedies_work(client_for, private_authority):
    async def failure(url, context):
        with pytest.raises(ClientError) as failed:
            await client_for(url, verify=context, retries=0).select("ads")
        return str(failed.value)

    with private_authority() as (url, context):
        advice = await failure(url, context)
        assert "strict check" in advice and "&= ~ssl.VERIFY_X509_STRICT" in advice
        assert "strict" not in await failure(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # an unknown authority
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        assert "HTTP 403" in await failure(url, context)
    with private_authority(re.search(r"keyUsage=\S+", advice)[0]) as (url, context):
        assert "HTTP 403" in await failure(url, context)
