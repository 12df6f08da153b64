"""Simulating catalogues, and replaying logs that have candidates."""

import json

import numpy as np
import polars as pl
import pytest

from afterpull.offline import InputError, replay, simulate
from studies.catalog_replay import LOGS, covers, generated_log
from studies.catalog_worlds import catalog
from tests.harness import afterpull

COLUMNS = {it: it for it in ("arm", "long", "propensity", "candidates")} | {"unreported": "zero"}


def small_world(**fields):
    return catalog(np.random.default_rng(1), arms=60, life=1_000, candidates=5, features=2, rounds=1_500) | fields


@pytest.mark.slow
def test_a_catalogue_is_simulated_and_its_log_is_replayed_from_the_command_line(tmp_path):
    (tmp_path / "world.json").write_text(
        json.dumps(small_world(score={"signal": "long", "noise": 0.1}, slots=[1, 0.5]))
    )
    policies = "--policy", "uniform", "--policy", "top-score"
    run = afterpull(
        "simulate", "world.json", *policies, "--runs", 2, "--log", "log.csv", "--report", "a.html", cwd=tmp_path
    )
    assert "top-score has the least regret" in run.stdout and "up to 5 candidates" in run.stdout, run.stderr

    flags = [it for name in (*list(COLUMNS)[:4], "short", "slot", "features") for it in (f"--{name}", name)]
    run = afterpull("replay", "log.csv", *flags, "--unreported", "zero", "--json", "--report", "b.html", cwd=tmp_path)
    found = json.loads(run.stdout)
    assert (found["rows"], list(found["policies"]), found["arms"]) == (3_000, ["thompson", "uniform"], {})
    assert found["policies"]["uniform"]["gain"]["value"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("fields", "policy", "cause"),
    [
        ({}, "ucb", "no policy 'ucb' for this catalogue. Choose from: thompson, uniform\\."),
        ({"candidates": 501}, "uniform", "candidates: Input should be less than or equal to 500"),
        ({"score": {"signal": "cart", "noise": 1}}, "uniform", "'cart', which is not a signal"),
        ({"rounds": 5_000}, "uniform", "too few arms can be offered"),
    ],
)
def test_a_faulty_catalogue_is_refused_with_its_cause(fields, policy, cause):
    with pytest.raises(InputError, match=cause):
        simulate(small_world(**fields), policy)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("a, b", "Row 2, column 'candidates': 'a, b' is not JSON"),
        ('["b"]', "does not include the row's arm, 'a'"),
        ('["a", "a"]', "sent more than once"),
        ('[{"arm": "a", "score": 1}]', "0.score: unknown field"),
        ('{"a": 1}', "valid list"),
    ],
)
def test_a_faulty_cell_of_candidates_is_named(cell, cause):
    log = {"arm": ["7", "a"], "long": [1, 0], "propensity": [0.5, 0.5], "candidates": ['[7, "b"]', cell]}
    with pytest.raises(InputError, match=cause):
        replay(log, **COLUMNS)
    with pytest.raises(InputError, match="No row has its candidates"):
        replay(log | {"candidates": [None, None]}, **COLUMNS)


def test_candidates_may_be_nested_values_of_a_frame():
    log, _ = generated_log("at random, a tenth with candidates", 1, rows=500)
    nested = pl.DataFrame(log, infer_schema_length=None)
    assert (
        replay(nested, "thompson", **COLUMNS).policies["thompson"].gain
        == replay(log, "thompson", **COLUMNS).policies["thompson"].gain
    )


def test_a_log_that_never_explored_cannot_tell():
    result = replay(generated_log("by a ranker that never explores", 1, rows=2_000)[0], **COLUMNS)
    assert (
        "uniform" in result.doubtful_policies
        and result.policies["uniform"].gain.interval[0] < -0.5 * result.logged.value
    )


@pytest.mark.slow
def test_the_intervals_cover_the_truth():
    found = np.array([covers(seed, kind, 2_000) for kind in LOGS for seed in range(6)])
    assert found[:, [0, 1, 3, 4]].mean() >= 0.9
