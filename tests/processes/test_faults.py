"""A real service, with real faults."""

import json
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from afterpull.client import Client
from loadtest import chaos, faults, servers
from tests.harness import refusal

linux = pytest.mark.skipif(sys.platform != "linux", reason="the chaos run finds workers in /proc")


def wait_for_starts(service, count, seconds=60):
    servers.wait_until(lambda: service.log.read_text().count("startup complete") == count, f"{count} starts", seconds)


@linux
@pytest.mark.slow
@pytest.mark.parametrize("store", faults.SETTINGS)
def test_a_short_chaos_run(store, program, tmp_path):
    program("redis-server")
    with faults.SETTINGS[store](tmp_path) as setting:
        workload, _ = chaos.endure(setting, len(setting.faults) + 1, operations=600, experiments=2, window=3)
    assert workload.retries > 0


def test_a_store_that_is_away_or_hung_gives_503s_until_it_is_back(program, tmp_path):
    program("redis-server")
    with servers.Redis(tmp_path, *servers.PERSISTENT, "--requirepass", "hunter2", password="hunter2") as redis:
        redis.kill()
        url = redis.url.replace("//", "//:hunter2@")
        with servers.Service(tmp_path, url, "--deadline", 1, "--log-level", "debug") as service:
            http = httpx.Client(base_url=service.url, timeout=30)
            for recover, fail in ((redis.start, signal.SIGSTOP), (lambda: redis.signal(signal.SIGCONT), 0)):
                refusal(http.get("/readyz"), 503)
                refusal(http.post("/select", json={"experiment": "ads"}), 503)
                assert http.get("/healthz").is_success and "afterpull_store_up 0.0" in http.get("/metrics").text
                recover()
                servers.wait_until(lambda: http.put("/experiments/ads", json={"arms": ["a"]}).is_success, "recovery")
                assert http.get("/readyz").is_success
                redis.signal(fail)
    logged = [json.loads(line)["message"] for line in service.log.read_text().splitlines()]
    assert any("Starting without the store" in line for line in logged) and "hunter2" not in str(logged)


def test_sigterm_answers_the_requests_in_flight(redis_server, tmp_path):
    with (
        servers.Service(tmp_path, redis_server.url, "--deadline", 30) as service,
        Client(service.url, timeout=30) as client,
    ):
        client.put_experiment("ads", ["a"], window_seconds=1e6)
        client.select("ads")
        redis_server.client.client_pause(30_000, all=False)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(client.select, "ads")
            servers.wait_until(lambda: redis_server.client.info("clients")["blocked_clients"], "the request to wait")
            service.signal(signal.SIGTERM)
            servers.wait_until(lambda: "Waiting for connections" in service.log.read_text(), "the drain")
            redis_server.client.client_unpause()
            assert waiting.result().pull_id
        assert service.process.wait(30) == 0


@pytest.mark.slow
def test_metrics_add_up_over_two_workers(redis_server, tmp_path):
    with servers.Service(tmp_path, redis_server.url, "--workers", 2, "--deadline", 20) as service:
        wait_for_starts(service, 2)
        with Client(service.url, timeout=30, limits=httpx.Limits(max_keepalive_connections=0)) as client:
            client.put_experiment("ads", ["a"])
            with ThreadPoolExecutor(8) as pool:
                pulls = list(pool.map(client.select, ["ads"] * 60))
                list(pool.map(lambda pull: client.long(pull.pull_id, 1), pulls[:20] + pulls[:5]))
        httpx.get(f"{service.url}/made-up/path")
        families = text_string_to_metric_families(httpx.get(f"{service.url}/metrics").text)
    found = {(it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples}
    assert found.items() >= {
        ("afterpull_request_seconds_count", "/select", "200"): 60,
        ("afterpull_request_seconds_count", "/experiments/{name}", "201"): 1,
        ("afterpull_request_seconds_count", "404", "other"): 1,
        ("afterpull_feedback_total", "long", "recorded"): 20,
        ("afterpull_feedback_total", "duplicate", "long"): 5,
        ("afterpull_pulls_total", "a", "ads"): 60,
        ("afterpull_pending_pulls", "a", "ads"): 40,
    }.items()  # fmt: skip


@linux
@pytest.mark.slow
def test_a_new_worker_takes_over_a_dead_one_s_metrics(redis_server, tmp_path):
    with servers.Service(tmp_path, redis_server.url, "--workers", 2, "--deadline", 20) as service:
        for started in (2, 3, 4):
            wait_for_starts(service, started)
            for _ in range(10):
                httpx.get(f"{service.url}/made-up")
            counted = httpx.get(f"{service.url}/metrics").text
            os.kill(min(faults.workers_of(service)), signal.SIGKILL)
        assert len(list(tmp_path.glob("afterpull-*/counter_*.db"))) == 2
    assert 'afterpull_request_seconds_count{code="404",route="other"} 30.0' in counted


@linux
@pytest.mark.slow
def test_a_worker_that_dies_during_a_health_check_is_replaced_without_waiting_for_its_answer(tmp_path):
    with servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", "--workers", 2) as service:
        wait_for_starts(service, 2)
        os.kill(worker := faults.workers_of(service)[0], signal.SIGSTOP)
        time.sleep(2)  # it is checked twice a second
        os.kill(worker, signal.SIGKILL)
        wait_for_starts(service, 3, seconds=30)
        assert len(workers := faults.workers_of(service)) == 2 and worker not in workers


@pytest.mark.slow
def test_an_idle_connection_is_kept_for_as_long_as_the_setting_says(tmp_path):
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", "--keep-alive", 1) as service,
        socket.create_connection(("127.0.0.1", service.port), 20) as line,
    ):
        line.sendall(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert line.makefile("rb").read().endswith(b'{"status":"ok"}')
