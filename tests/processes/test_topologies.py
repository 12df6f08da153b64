"""Redis Cluster and Sentinel, over TLS and with an ACL user, under load."""

import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
import redis
from redis.crc import key_slot

from afterpull.store.keys import space_of
from loadtest import servers
from loadtest.servers import is_master
from loadtest.workload import Workload
from tests.harness import afterpull

USER = "app:p%40ss"
EXPERIMENTS = [f"slot{number}" for number in range(6)]
[RULES] = re.findall(r"^~afterpull:.*", (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8"), re.M)
ACL = f"user app on >p@ss {RULES}\n"


@pytest.fixture
def secure(program, tmp_path):
    """A server's configuration, our own login to it, and the URL options that trust it."""
    program("redis-server")
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    config = (
        f'port 0\ntls-port {{port}}\ntls-cert-file "{certificate}"\ntls-key-file "{key}"\n'
        f'tls-ca-cert-file "{certificate}"\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes\n'
    )
    return config, {"ssl": True, "ssl_ca_certs": str(certificate)}, urlencode({"ssl_ca_certs": certificate})


def slot_of(name):
    return key_slot(space_of(name).encode())


def migrate(slot, source, target, masters):
    source_id, target_id = (node.client.execute_command("CLUSTER MYID") for node in (source, target))
    target.client.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
    source.client.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.client.execute_command("CLUSTER GETKEYSINSLOT", slot, 2):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)
    for node in (target, source, *masters):
        node.client.execute_command("CLUSTER SETSLOT", slot, "NODE", target_id)


@pytest.mark.slow
def test_cluster(secure, tmp_path):
    config, login, trust = secure
    with servers.cluster(tmp_path, config + ACL, **login) as nodes:
        url = f"rediss+cluster://{USER}@127.0.0.1:{nodes[0].port},127.0.0.1:{nodes[1].port}?{trust}"
        with servers.Service(tmp_path, url) as service:
            with Workload([service.url], EXPERIMENTS) as workload:
                workload.run_until(workload.operations + 2000)
                assert all(node.client.dbsize() for node in nodes[:3])
                moved = next(slot for slot in map(slot_of, EXPERIMENTS) if slot < 16384 // 3)
                migrate(moved, nodes[0], nodes[1], nodes[:3])
                workload.run_until(workload.operations + 2000)
                nodes[4].client.execute_command("CLUSTER FAILOVER")  # planned, so nothing may be lost
                servers.wait_until(lambda: is_master(nodes[4]), "the planned failover")
                workload.run_until(workload.operations + 2000)
            workload.check_nothing_is_lost_or_doubled()

            with Workload([service.url], EXPERIMENTS) as workload:
                workload.run_until(workload.operations + 500)
                nodes[2].kill()
                servers.wait_until(lambda: is_master(nodes[5]), "the failover")
                workload.run_until(workload.operations + 2000)
            workload.check_nothing_is_half_done()
        assert "slot5" in afterpull("backup", tmp_path / "all.gz", "--store", url).stdout


@pytest.mark.slow
def test_sentinel(secure, tmp_path):
    config, login, trust = secure
    with servers.sentinel(tmp_path, config, ACL, "user watcher on >secret +@all\n", **login) as (
        master,
        replica,
        watcher,
    ):
        options = f"{trust}&sentinel_username=watcher&sentinel_password=secret"
        with servers.Service(tmp_path, f"rediss+sentinel://{USER}@127.0.0.1:{watcher.port}/main?{options}") as service:
            with Workload([service.url]) as workload:
                workload.run_until(workload.operations + 2000)
                master.kill()
                servers.wait_until(lambda: is_master(replica), "the failover")
                workload.run_until(workload.operations + 2000)
            workload.check_nothing_is_lost_or_doubled()
            workload.check_nothing_is_half_done()
            assert workload.retries > 0


def test_a_wrong_password_stops_the_start(program, tmp_path):
    program("redis-server")
    with servers.Redis(tmp_path, config=ACL) as server:
        refused = afterpull("serve", "--store", server.url.replace("//", "//app:hunter2@"))
    assert refused.returncode == 1 and "password" in refused.stderr and "hunter2" not in refused.stderr


def test_the_documented_acl_allows_nothing_that_reaches_other_keys(program, tmp_path):
    program("redis-server")
    with servers.Redis(tmp_path, config=ACL) as server:
        app = redis.Redis(port=server.port, username="app", password="p@ss", protocol=2)
        for command in ("FLUSHALL", "FLUSHDB", "KEYS *", "SCAN 0", "SCRIPT FLUSH", "GET other"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                app.execute_command(*command.split())


@pytest.mark.slow
def test_the_log_says_why_a_connection_failed(secure, tmp_path):
    config, login, trust = secure
    with servers.Redis(tmp_path, config=config, **login) as server:
        causes = {
            f"rediss://:hunter2@127.0.0.1:{server.port}": "certificate verify failed",
            f"rediss://:hunter2@localhost:{server.port}?{trust}&ssl_check_hostname=true": "Hostname mismatch",
            f"redis://:hunter2@127.0.0.1:{servers.free_port()}": "Errno 111",
        }
        for url, cause in causes.items():
            with servers.Service(tmp_path, url) as service:
                assert cause in service.log.read_text() and "hunter2" not in service.log.read_text()
