"""The pages behind a real nginx that adds TLS and a path prefix."""

import socket
import subprocess

import pytest
from playwright.sync_api import expect

from loadtest import servers

CONFIG = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem;
    location /bandit/ {{ proxy_pass {upstream}/; proxy_set_header Host $http_host; proxy_redirect off; }}
  }}
}}
"""


@pytest.fixture
def proxied(program, live_service, tmp_path):
    make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*make, "-keyout", "key.pem", "-out", "cert.pem"], check=True, capture_output=True, cwd=tmp_path)
    port = servers.free_port()
    (config := tmp_path / "nginx.conf").write_text(CONFIG.format(folder=tmp_path, port=port, upstream=live_service.url))
    with servers.Process([program("nginx"), "-e", "stderr", "-c", config], tmp_path / "log"):
        servers.wait_until(lambda: _is_listening(port), "nginx")
        yield f"https://127.0.0.1:{port}/bandit"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
def test_redirects_and_docs_keep_the_scheme_and_the_prefix(browser, proxied):
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{proxied}/")
        assert page.url.startswith(f"{proxied}/dashboard")
        page.goto(f"{proxied}/docs/")
        page.get_by_text("/healthz", exact=True).click()
        with page.expect_response(f"{proxied}/healthz") as answered:
            page.get_by_role("button", name="Execute").click()
        assert answered.value.ok
        expect(page.get_by_text("/feedback/long", exact=True)).to_be_visible()
