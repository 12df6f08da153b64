import json
import sqlite3
import sys
from contextlib import closing
from functools import partial

import pandas as pd
import polars as pl
import pytest

from afterpull.cli import main
from afterpull.client import Client, Feedback
from afterpull.offline import replay
from loadtest import servers
from tests.harness import afterpull

ARMS = ["[bold]a", "=1+1"]


@pytest.fixture
def run(monkeypatch, capsys):
    """A command in this process: its output, or its error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["afterpull", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def url(live_service):
    with Client(live_service.url, timeout=30) as client:
        client.put_experiment("commands", ARMS, policy="ucb")
        for pull in client.select_batch("commands", 10):
            client.long(pull.pull_id, pull.arm == "=1+1")
        yield live_service.url
        client.delete_experiment("commands")


def test_status_shows_names_as_they_are(run, url):
    shown = run("status", "commands", "--url", url)
    assert "commands: ucb, 10 pulls" in shown and all(arm in shown for arm in ARMS)


@pytest.mark.parametrize(
    ("ending", "read"), [("csv", pl.read_csv), ("jsonl", pl.read_ndjson), ("parquet", pl.read_parquet)]
)
def test_export_writes_the_format_of_the_ending(run, url, tmp_path, ending, read):
    run("export", "commands", "--url", url, "-o", path := tmp_path / f"pulls.{ending}")
    assert read(path)["long"].sum() == 5
    replayed = json.loads(run("replay", path, "--policy", "uniform", "--json"))
    assert {arm: value["long_mean"] for arm, value in replayed["arms"].items()} == {"[bold]a": 0, "=1+1": 1}


def test_a_failed_export_leaves_the_old_file(run, url, tmp_path):
    (path := tmp_path / "pulls.csv").write_text("yesterday's")
    assert "no experiment 'misspelt'" in run("export", "misspelt", "--url", url, "-o", path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "yesterday's"


def test_a_running_service_is_backed_up_and_restored_once(run, url, live_service, tmp_path):
    file, target = tmp_path / "backup.jsonl", f"sqlite:///{tmp_path}/new.db"
    assert "commands" in run("backup", file, "--store", f"sqlite:///{live_service.log.parent}/a.db")
    assert "commands" in run("restore", file, "--store", target)
    assert "--skip-existing" in run("restore", file, "--store", target)
    assert run("restore", file, "--store", target, "--skip-existing").startswith("Restored nothing")


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        (["--host", "0.0.0.0"], "", "needs keys"),
        (["--store", "postgres://ann:secret@db"], "", "store URL is not valid"),
        ([], "[experiments.ads]\narms = ['a']\nkapa = 1", "experiments.ads.kapa: unknown field"),
        ([], "[experiments", "is not TOML"),
    ],
)
def test_serve_refuses_to_start_in_one_line(tmp_path, flags, config, cause):
    (tmp_path / "config.toml").write_text(config)
    ended = afterpull("serve", "--config", "config.toml", "--port", 0, *flags, cwd=tmp_path)
    assert ended.returncode == 1 and cause in ended.stderr
    assert ended.stderr.count("\n") == 1 and "secret" not in ended.stderr


def test_serve_leaves_another_programs_database_alone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "afterpull.db")) as database:
        database.execute("CREATE TABLE customers (name)")
    before = path.read_bytes()
    ended = afterpull("serve", "--port", 0, cwd=tmp_path)
    assert ended.returncode == 1 and "afterpull.db" in ended.stderr and path.read_bytes() == before


def test_patch_changes_void_and_a_resumed_export(live_service, tmp_path):
    def run(*arguments):
        ended = afterpull(*arguments, "--url", live_service.url)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def exported():
        return run("export", "resumed", "-o", tmp_path / "pulls", "--resume", "--format", "jsonl")

    with Client(live_service.url, timeout=30) as client:
        client.put_experiment("resumed", ["007"], window_seconds=0.5, retention_seconds=600)
        assert json.loads(run("patch", "resumed", "pinned=007", "explore_floor=0.1"))["pinned"] == "007"
        client.select_batch("resumed", 3, unit="bot")
        servers.wait_until(lambda: not client.stats("resumed")["pending"], "the pulls to close")
    assert "explore_floor" in run("changes", "resumed")
    assert (exported(), exported()) == ("Exported 3 rows.\n", "Exported 0 rows.\n")
    assert (run("void", "resumed", "--unit", "bot"), exported()) == ("Voided 3 pulls.\n", "Exported 3 rows.\n")
    parts = [path.read_text().splitlines() for path in sorted(tmp_path.glob("pulls/*.jsonl"))]
    assert [[json.loads(line)["void"] for line in part] for part in parts] == [[False] * 3, [True] * 3]


@pytest.mark.parametrize(
    "command",
    [
        "replay kept --arm a --long b --report kept",
        "replay kept --arm a --long b --report link",
        "simulate kept --log ./kept",
        "simulate no-delay --log new --report new",
        "backup kept --store sqlite:///kept",
    ],
)
def test_no_output_overwrites_an_input_or_another_output(run, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (kept := tmp_path / "kept").write_text("a,b\nx,1\n")
    (tmp_path / "link").symlink_to(kept)
    assert "Name another" in run(*command.split())
    assert kept.read_text() == "a,b\nx,1\n" and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("ending", "read"),
    [("csv", pd.read_csv), ("jsonl", partial(pd.read_json, lines=True)), ("parquet", pd.read_parquet)],
)
def test_an_export_replays_the_same_through_pandas(run, live_service, tmp_path, ending, read):
    with Client(live_service.url, timeout=30) as client:
        client.put_experiment(ending, list("abc"), long_max=10)
        for asked in ({}, {"eligible": ["a", "b"]}, {"context": {"age": 31}}, {"context": {"device": "phone"}}):
            client.long(client.select_batch(ending, 10, **asked)[0].pull_id, 5, event_id="order")
        client.select_slate(ending, 2)
    run("export", ending, "--url", live_service.url, "-o", path := tmp_path / f"pulls.{ending}")
    direct, through = (replay(source, ["uniform"]) for source in (path, read(path)))
    assert (through.rows, through.policies["uniform"].value) == (42, pytest.approx(direct.policies["uniform"].value))


def test_status_gives_the_lift_in_the_user_s_units(run, live_service):
    name, terms = "全角\u3000", {"long_max": 500, "long_label": "revenue", "unreported": "ignore", "pinned": "new"}
    with Client(live_service.url, timeout=30) as client:
        client.put_experiment("lift", [name, "new"], holdout={"arm": name, "share": 0.5}, **terms)
        pulls = client.select_batch("lift", 100)
        client.feedback_batch(Feedback("long", pull.pull_id, 100 if pull.holdout else 113.1) for pull in pulls)
    shown = run("status", "lift", "--url", live_service.url)
    assert f"Lift over '{name}': +13.1 in revenue per pull" in shown and "+13.1%" in shown


def test_status_shows_signals_stops_and_the_gain(run, url):
    with Client(url, timeout=30) as client:
        client.put_experiment("mail", ["old", "new"], policy="uniform", holdout={"arm": "old", "share": 0.5})
        run("patch", "mail", 'signals={"stop": {"at_most": 0.1, "label": "opt-outs"}}', "--url", url)
        pulls = client.select_batch("mail", 100)
        held_out = next(it for it in pulls if it.holdout)  # a side without any might only be slower
        client.feedback_batch(Feedback("stop", it.pull_id, 1) for it in pulls if it.arm == "new" or it is held_out)
        shown = " ".join(run("status", "mail", "--url", url).split())
        client.delete_experiment("mail")
    assert "stopped by" in shown and "Gain over the control so far: +" in shown and "in opt-outs" in shown


def test_a_simulated_log_replays_with_its_signals(run, tmp_path):
    delay = {"kind": "fixed", "rounds": 5}
    signals = [{"name": name, "chance": [0.2, 0.8], "delay": delay} for name in ("short", "cart", "long")]
    world = {"rounds": 100, "unreported": "zero", "arms": [{"name": "a"}, {"name": "b"}], "signals": signals}
    (path := tmp_path / "world.json").write_text(json.dumps(world))
    log = tmp_path / "log.csv"
    assert "cart" in run("simulate", path, "--policy", "uniform", "--runs", 1, "--log", log)
    assert set(pl.read_csv(log).select("cart", "cart_delay").rows()) == {(0, None), (1, 5)}

    replaying = partial(run, "replay", log, "--arm", "arm", "--long", "long", "--policy", "uniform")
    assert "'cart' has no time" in replaying("--signal", "cart=cart")
    assert "has no time" not in replaying("--signal", "cart=cart", "--signal-delay", "cart=cart_delay")
    assert "NAME=COLUMN" in replaying("--signal", "cart")


@pytest.mark.slow
def test_an_export_is_imported_listed_and_removed_and_a_user_is_traced(live_service, tmp_path):
    def run(*arguments):
        done = afterpull(*arguments, "--url", live_service.url)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    with Client(live_service.url, timeout=30) as client:
        for name in ("last year", "this year"):
            client.put_experiment(name, ["a", "b"], signals={"cart": {}}, long_max=100)
        pulls = client.select_each("last year", ({"unit": it, "context": {"n": it % 2}} for it in range(600)))
        sold = [it.pull_id for at, it in enumerate(pulls) if at % (3 if it.arm == "b" else 15) == 0]
        client.feedback_batch(Feedback(kind, it, amount) for it in sold for kind, amount in (("cart", 1), ("long", 40)))
        run("export", "last year", "-o", file := tmp_path / "[old].parquet")

        assert "Imported 600 rows" in run("import", "this year", file)
        assert "imported already" in run("import", "this year", file)
        assert client.preview("this year")["b"] > 0.65 and "[old].parquet" in run("imports", "this year")
        (listed,) = client.imports("this year")["imports"]
        assert "has no imports" in run("imports", "this year", "--remove", listed["id"])

    traced = run("trace", "last year", "--unit", 0)
    assert all(it in traced for it in (pulls[0].pull_id, "the policy", "n=0", "cart 1, long 40"))
