"""The examples of docs/languages.md, run as they are written against a service that has keys."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from afterpull.client import Client
from loadtest import servers

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/languages.md").read_text("utf-8")
CODE = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
ADMIN, CLIENT = "a" * 16, "c" * 16
PACKAGES = {
    "@openfeature/core": "1.12.0",
    "@openfeature/ofrep-provider": "0.1.3",
    "@openfeature/server-sdk": "1.23.0",
    "@types/node": "20",
    "openapi-fetch": "0.17.0",
    "openapi-typescript": "7.13.0",
    "typescript": "5",
}
COMPILE = "npx tsc --strict --module nodenext --target es2022 --types node ads.ts"
# Each has its file and its command.
LANGUAGES = {
    "python": ("ads.py", f"'{sys.executable}' ads.py"),
    "js": ("flags.js", "node flags.js"),
    "ts": ("ads.ts", f"({CODE['sh']}) >&2 && {COMPILE} >&2 && node ads.js"),
    "java": ("Ads.java", "java Ads.java"),
}


@pytest.fixture(scope="module")
def folder(program, tmp_path_factory):
    program("java"), program("node")
    folder = tmp_path_factory.mktemp("languages")
    (folder / "package.json").write_text(json.dumps({"type": "module", "dependencies": PACKAGES}))
    subprocess.run([program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def service(folder):
    entries = (
        f'[keys.{role}]\nkey = "{key}"\nrole = "{role}"\n' for role, key in (("admin", ADMIN), ("client", CLIENT))
    )
    (keys := folder / "keys.toml").write_text("".join(it + 'experiments = ["ads"]\n' for it in entries))
    with servers.Service(folder, f"sqlite:///{folder}/a.db", "--deadline", 20, "--keys", keys) as service:
        yield service


def run(language, folder, service):
    file, command = LANGUAGES[language]
    (folder / file).write_text(CODE[language])
    env = os.environ | {"AFTERPULL_URL": service.url, "AFTERPULL_KEY": CLIENT}
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.parametrize("language", LANGUAGES)
def test_it_selects_and_posts_a_reward(language, folder, service):
    with Client(service.url, key=ADMIN, timeout=30) as client:
        client.put_experiment("ads", ["a", "b"], pinned="b")
        printed, pulls = run(language, folder, service), client.search("ads", unit="u17")["pulls"]
        client.delete_experiment("ads")
    assert printed.split()[0] == "b"
    assert [(it["arm"], it["context"], it["long"]) for it in pulls] == [("b", {"device": "mobile"}, 1)]


@pytest.mark.parametrize("language", ["python", "js"])
def test_a_provider_falls_back_and_says_why(language, folder, service):
    value, code = run(language, folder, service).split()
    assert value == "a" and code.endswith("FLAG_NOT_FOUND")
