"""The files in deploy/ pass the validators of the programs that read them."""

import os
import subprocess
from pathlib import Path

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
