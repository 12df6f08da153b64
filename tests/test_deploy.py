"""The files in deploy/ pass the validators of the programs that read them."""

import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from loadtest import servers

DEPLOY = Path(__file__).parents[1] / "deploy"


def run(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AFTERPULL_")}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=inherited | variables)


def test_prometheus_accepts_the_alert_rules(program):
    checked = run(program("promtool"), "check", "rules", "--lint-fatal", DEPLOY / "alerts.yaml")

    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_compose_accepts_its_file_but_only_with_an_admin_key(program):
    command = (program("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--quiet")

    with_key, without = run(*command, AFTERPULL_ADMIN_KEYS="k" * 16), run(*command)

    assert (with_key.returncode, with_key.stderr) == (0, "")
    assert without.returncode and "AFTERPULL_ADMIN_KEYS" in without.stderr


@pytest.mark.slow
def test_every_metric_that_a_rule_names_exists(redis_server, tmp_path):
    with servers.Service(tmp_path, redis_server.url) as service:
        scraped = httpx.get(f"{service.url}/metrics", timeout=30).text
    known = re.findall(r"^# TYPE (\w+)", scraped, re.MULTILINE)
    named = re.findall(r"(afterpull_\w+?)(?:_count|_bucket)?\b", (DEPLOY / "alerts.yaml").read_text("utf-8"))

    assert {"afterpull_upkeep_failures_total", "afterpull_redis_replication"} <= set(named) <= set(known)
