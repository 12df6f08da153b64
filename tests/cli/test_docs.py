"""The commands and code that the docs show are run as they are written."""

import doctest
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from afterpull.client import Client
from afterpull.schema.problems import KINDS
from afterpull.schema.stats import ArmStats, Stats

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]


def block(page, containing):
    [found] = [it for it in (ROOT / page).read_text("utf-8").split("```")[1::2] if containing in it]
    return found.partition("\n")[2]


def output_of(command, folder, **env):
    return subprocess.run(command, cwd=folder, env=os.environ | env, check=True, stdout=subprocess.PIPE).stdout.decode()


def test_the_readmes_loop_moves_an_estimate(program, live_service, tmp_path):
    program("curl")
    lines = output_of(["bash", "-ec", block("README.md", "curl")], tmp_path, URL=live_service.url).splitlines()

    _, short, before, long, after = map(json.loads, lines)
    [arm] = [name for name, stats in after["arms"].items() if stats["pulls"]]
    assert short == long == {"status": "recorded"}
    assert after["arms"][arm]["estimate"] > before["arms"][arm]["estimate"]


@pytest.mark.slow
def test_the_readmes_replay_reads_the_log_that_it_simulates(tmp_path):
    script = block("README.md", "afterpull replay").replace("uv run", '"$PYTHON" -m')

    shown = output_of(["bash", "-ec", script], tmp_path, PYTHON=sys.executable)

    assert "thompson" in shown
    assert "Replay of log.csv" in (tmp_path / "report.html").read_text("utf-8")


def test_the_clients_example_records_a_sale(live_service):
    exec(block("docs/client.md", "import Client").replace("http://127.0.0.1:8000", live_service.url), {})

    with Client(live_service.url, timeout=30) as client:
        assert [row["long"] for row in client.pulls("banner")["pulls"]] == [79.9]


def test_the_offline_example_runs(capsys):
    exec(block("docs/offline.md", "import replay"), {})

    regret, value = map(float, capsys.readouterr().out.split())
    assert regret < 500
    assert 0.2 < value < 0.3


def test_the_manual_names_every_problem_and_every_field_of_stats():
    page = "".join((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("api", "stats"))
    names = {*KINDS, *Stats.__annotations__, *ArmStats.__annotations__}

    assert [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_and_prints_what_it_says(live_service, page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path, names, checked = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), {}, 0
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code.replace("http://127.0.0.1:8000", live_service.url), names)
            printed = capsys.readouterr().out
        elif language == "text":
            assert doctest.OutputChecker().check_output(code, printed, doctest.ELLIPSIS), printed
            checked += 1
        elif "afterpull serve" not in code:
            printed = output_of(["bash", "-ec", code], tmp_path, PATH=path, AFTERPULL_URL=live_service.url)
    assert checked
