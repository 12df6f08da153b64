import subprocess
import sys
from pathlib import Path

import pytest

from afterpull.client import Client
from loadtest import servers


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(tmp_path):
    with servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", "--deadline", 20) as service:
        with Client(service.url, timeout=30) as client:
            client.put_experiment("ads", ["a", "b"])
            client.long(client.select("ads").pull_id, 1)
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance,status_code_conformance"
        options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "15", "--seed", "0"]
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options]
        ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=240)

    assert ended.returncode == 0, ended.stdout[-5000:]
    assert "Traceback" not in service.log.read_text()
