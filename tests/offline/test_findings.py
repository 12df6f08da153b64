"""What the answers, tables and warnings say."""

import json
import re
import shlex
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_rel
from typer.testing import CliRunner

from afterpull.cli import app
from afterpull.offline import Estimate, replay, simulate
from afterpull.offline.doubts import doubt_of_policy
from afterpull.offline.findings import description_of
from afterpull.offline.report import findings_of
from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.catalog_simulator import CATALOG_POLICIES

COLUMNS = {"arm": "ad", "long": "sale"}
ZERO_TO_ZERO = re.compile(r"(?<![\d.])0 to 0(?![\d.])")


def two_ads(rows=400, means=(0.1, 0.6)):
    ad = np.arange(rows) % 2
    return {"ad": ad, "sale": np.random.default_rng(0).random(rows) < np.take(means, ad)}


def world(means=(0.2, 0.8), delay=1, **fields):
    arms = [
        {"name": str(at), "short": it, "long": it, "delay": {"kind": "fixed", "rounds": delay}}
        for at, it in enumerate(means)
    ]
    return {"rounds": 100, "arms": arms, **fields}


def text_of(results):
    findings = findings_of(results)
    return "\n".join([*findings.answers, *(" | ".join(row) for table in findings.tables for row in table.rows)])


@pytest.fixture(scope="module")
def result():
    return replay(two_ads(), ["uniform", "wait"], **COLUMNS)


def test_every_policy_has_its_own_description():
    names = {*OFFLINE_POLICIES, *CATALOG_POLICIES, "thompson:no-context", "renamed by a user"}
    assert len(set(map(description_of, names))) == len(names)


def test_a_replay_leads_with_the_best_and_counts_its_rewards(result):
    findings = findings_of(result)
    assert findings.answers[0].startswith("wait would have earned")
    assert list(findings.policies) == [row[0] for row in findings.tables[0].rows[:2]] == ["wait", "uniform"]
    assert f"400 rows. Rewards above 0 that count: {two_ads()['sale'].sum()} in 'sale'" in findings.background


def test_a_higher_estimate_that_is_unsure_or_doubtful_does_not_lead(result):
    sure = result.policies["wait"]
    unsure = replace(sure, value=0.9, gain=Estimate(0.5, (-0.1, 0.6)))
    policies = {"ucb": replace(sure, value=1.0), "eager": unsure, "wait": sure}
    ranked = findings_of(replace(result, policies=policies, doubtful_policies=["ucb"])).policies
    assert list(ranked) == ["wait", "eager", "ucb"]


def test_a_simulation_gives_its_margin_with_a_paired_interval():
    results = simulate(world(), ["uniform", "wait"], runs=5)
    lower, upper = ttest_rel(*(it.regret_by_run for it in results.values())).confidence_interval()
    findings = findings_of(results)
    stated = re.fullmatch(
        r"wait has the least .* margin is (\S+) \(95% interval (\S+) to (\S+)\)\.", findings.answers[0]
    )
    assert list(map(float, stated.groups())) == pytest.approx([(lower + upper) / 2, lower, upper], rel=0.01)
    assert [row[0] for row in findings.tables[0].rows] == ["wait", "uniform"]


@pytest.mark.parametrize(
    ("log", "options", "said"),
    [
        (two_ads(means=(0, 0)), {}, "This log has no rewards: none of its 400 rows earned any sale."),
        (two_ads(), {"fixed_delay": 9, "window": 5, "unreported": "zero"}, "This log has no rewards"),
        (two_ads(means=(0, 0.02)), {}, "This log cannot tell whether wait would have earned more. The warnings"),
        (two_ads(means=(1, 1)), {}, "This log cannot tell whether wait would have earned more or less."),
        (two_ads() | {"ad": ["only"] * 400}, {}, "wait chooses as the log did"),
    ],
    ids=["no rewards", "none in the window", "a handful", "all alike", "one arm"],
)
def test_a_log_with_nothing_to_compare_says_so(log, options, said):
    text = text_of(replay(log, ["wait"], **COLUMNS, **options))
    assert text.startswith(said) and not ZERO_TO_ZERO.search(text)


@pytest.mark.parametrize(("means", "said"), [((0, 0), "No policy has any regret"), ((0.2, 0.8), "the same regret")])
def test_a_simulation_with_nothing_to_compare_says_so(means, said):
    text = text_of(simulate(world(means), ["ucb", "ucb:pooled"], runs=3))
    assert said in text and not ZERO_TO_ZERO.search(text)


@pytest.mark.parametrize(
    ("effective_rows", "mean_weight", "cause"),
    [
        (40, 1.82, "too little data on the choices of wait: they rest on 40 effective rows, and 100 are needed."),
        (300, 1.82, "1.82 times as often as its propensities promise"),
        (300, 0.6, "explored too little to answer for wait: about 40% of its choices"),
    ],
)
def test_a_warning_gives_one_cause(result, effective_rows, mean_weight, cause):
    value = replace(result.policies["wait"], effective_rows=effective_rows, mean_weight=mean_weight)
    warning = doubt_of_policy("wait", value, result.rows)
    assert cause in warning and ("explored too little" in warning) == (mean_weight < 1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"fixed_delay": 1000}, "'sale', 1,000 rows, is longer than the log's 400 rows. A policy saw none"),
        ({"fixed_delay": 300}, "'sale', 300 rows, is long for the log's 400 rows. A policy saw only"),
        ({"time": "at", "delay": "day"}, "'sale', 86,400 seconds, is longer than the log's 399 seconds"),
        ({"signal_delay": {"cart": "day"}}, "'cart', 86,400 rows, is longer than"),
        ({"fixed_delay": 100, "window": 450, "unreported": "zero"}, "outlasts the log's 400 rows. So wait learned"),
    ],
)
def test_a_delay_that_the_log_is_too_short_for_draws_a_warning(options, said):
    log = two_ads() | {"at": np.arange(400), "day": [86_400] * 400}
    [warning] = replay(log, ["wait"], **COLUMNS, **options).warnings
    assert said in warning


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"delay": 500}, ["longer than the run's 100 rounds"]),
        ({"delay": 20, "window": 10}, ["longer than the window's 10 rounds"]),
        ({"upload_every": 500}, ["first upload comes after the last"]),
        ({"delay": 20, "window": 50}, []),
    ],
)
def test_so_does_one_that_a_scenario_is_too_short_for(fields, said):
    warnings = findings_of(simulate(world(**fields), ["uniform"], runs=1)).warnings
    assert all(part in warning for part, warning in zip(said, warnings, strict=True))


def slates(seed, rows=3000):
    """The third slot is worth 0.4 of the first, but it mostly gets the best arm, and the visitors who buy most."""
    rng, slot = np.random.default_rng(seed), np.arange(rows) % 2 * 2 + 1
    is_keen = rng.random(rows) < 0.5
    chance_of_best = np.where((slot == 3) & is_keen, 0.9, np.where(slot == 3, 0.4, 0.2))
    is_best = rng.random(rows) < chance_of_best
    sale = rng.random(rows) < np.where(is_best, 0.4, 0.1) * np.where(is_keen, 2, 0.5) * np.where(slot == 3, 0.4, 1)
    log = {"ad": is_best, "sale": sale, "position": slot, "p": np.where(is_best, chance_of_best, 1 - chance_of_best)}
    return replay(log, [], **COLUMNS, slot="position", propensity="p")


def test_a_slot_s_effect_is_told_apart_from_the_arms_that_were_put_there():
    result = slates(0, rows=20_000)
    first, third = result.slots["1"], result.slots["3"]
    assert third.mean / first.mean > 0.7 and third.effect.value == pytest.approx(0.4, abs=0.04)
    assert [row[0] for row in findings_of(result).tables[-1].rows] == ["1", "3"]


@pytest.mark.slow
def test_its_interval_covers_the_truth():
    intervals = np.array([slates(seed).slots["3"].effect.interval for seed in range(300)])
    assert 0.92 < np.mean((intervals[:, 0] < 0.4) & (intervals[:, 1] > 0.4)) < 0.99


def test_the_terminal_states_a_command_that_gives_the_same_again_and_names_no_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "token-s3cret").mkdir()
    pl.DataFrame(two_ads()).rename({"ad": "the ad"}).write_csv(folder / "log.csv")
    flags = ["--policy", "uniform", "--arm", "the ad", "--long", "sale", "--window", "604800", "--cap-rewards"]
    first = CliRunner().invoke(app, ["replay", str(folder / "log.csv"), *flags, "--report", str(folder / "a.html")])
    *_, made, command = first.stdout.splitlines()
    assert shlex.split(command) == ["afterpull", "replay", "log.csv", *flags, "--report", "a.html"]
    assert abs(date.fromisoformat(made.split()[2]) - date.today()).days <= 1
    assert description_of("uniform") in first.stdout
    assert "s3cret" not in first.stdout + (folder / "a.html").read_text("utf-8")
    monkeypatch.chdir(folder)
    assert CliRunner().invoke(app, shlex.split(command)[1:]).stdout.splitlines()[:-2] == first.stdout.splitlines()[:-2]


def test_a_simulation_s_json_keeps_its_order_and_has_the_ranking(tmp_path):
    (path := tmp_path / "world.json").write_text(json.dumps(world()))
    arguments = ["simulate", str(path), "--policy", "uniform", "--policy", "wait", "--runs", "3", "--json"]
    found = json.loads(CliRunner().invoke(app, arguments).stdout)
    uniform, wait = found["policies"].values()
    assert found["ranking"] == ["wait", "uniform"]
    assert uniform["margin"]["value"] == pytest.approx(uniform["regret"] - wait["regret"])
