import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from afterpull.offline import Estimate, InputError, replay
from afterpull.offline.features import feature_roles
from afterpull.offline.options import LogOptions
from afterpull.offline.reading import read_log
from afterpull.offline.report import findings_of
from studies.replay_coverage import (
    COLUMNS,
    MEANS,
    coverage,
    covers_in_slots,
    covers_with_context,
    generated_log,
    own_log_gain,
)


def test_values_match_a_log_small_enough_to_work_out_by_hand():
    log = {"arm": list("aaab"), "p": [0.75, 0.75, 0.75, 0.25], "long": [10, 0, 5, 10], "short": [1, 0, None, 0]}
    result = replay(log, ["uniform"], arm="arm", propensity="p", short="short", long="long", long_max=10, kappa=0.5)
    assert [(it.rows, it.short_mean, it.long_mean, it.value) for it in result.arms.values()] == [
        (3, 0.5, 5, pytest.approx(0.75)),
        (1, 0, 10, 1),
    ]
    uniform = result.policies["uniform"]  # the weights are 2/3, 2/3, 2/3 and 2
    assert (uniform.value, uniform.self_normalised.value, uniform.effective_rows) == pytest.approx((0.875, 0.875, 3))
    assert result.logged.value == pytest.approx(0.8125)


@pytest.mark.parametrize("unequal", [False, True])
@pytest.mark.slow
def test_intervals_cover_the_truth(unequal):
    assert min(coverage(["uniform", "wait"], unequal, trials=100, rows=400).values()) >= 0.88


def test_a_reward_is_seen_only_after_its_delay_in_the_logs_own_time():
    log = generated_log(np.random.default_rng(0), 20_000, unequal=False)
    shares = replay(log, ["wait"], arm="arm", long="long", fixed_delay=10_000).policies["wait"].shares[:, -1]
    assert shares[:50].mean() == pytest.approx(1 / len(MEANS), abs=0.03)
    assert shares[55:].mean() > 0.6  # counted in matched rows, the delay would never have passed


@pytest.mark.slow
def test_timestamps_in_any_order_give_what_delays_give():
    log = pl.DataFrame(generated_log(np.random.default_rng(0), 2000, unequal=True)).with_row_index("second")
    moment = pl.datetime(2026, 1, 1) + pl.duration(seconds="second")
    timed = log.with_columns(at=moment, bought=moment + pl.duration(seconds="delay")).reverse()
    columns = COLUMNS | {"delay": None, "time": "at", "long_time": "bought"}
    by_time, by_rows = replay(timed, ["thompson"], **columns), replay(log, ["thompson"], **COLUMNS)
    assert by_time.policies["thompson"].value == pytest.approx(by_rows.policies["thompson"].value)


@pytest.mark.parametrize(("unreported", "mean"), [(None, 1), ("zero", 1 / 3)])
def test_a_blank_reward_and_one_past_the_window(unreported, mean):
    log = {"arm": list("aaa"), "long": [1, None, 0.5], "delay": [5, None, 11]}
    result = replay(log, [], arm="arm", long="long", delay="delay", window=10, unreported=unreported)
    assert result.arms["a"].long_mean == pytest.approx(mean)


def test_a_sound_log_draws_no_warning():
    assert replay(generated_log(np.random.default_rng(0), 3000, unequal=True), ["thompson"], **COLUMNS).warnings == []


def test_it_warns_of_a_log_that_did_not_explore():
    log = generated_log(np.random.default_rng(0), 3000, unequal=False) | {"propensity": np.ones(3000)}
    assert "explored too little to answer for uniform" in replay(log, ["uniform"], **COLUMNS).warnings[0]


def test_it_warns_of_pulls_that_are_too_young():
    log = generated_log(np.random.default_rng(0), 3000, unequal=False) | {"delay": np.full(3000, 600)}
    log["long"][-600:] = np.nan
    [warning] = replay(log, ["uniform"], **COLUMNS, unreported="zero").warnings
    assert "too young: about 20%" in warning


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "not an export"),
        ({"arm": "arm"}, "--short or --long"),
        ({"arm": "arm", "long": "sales"}, "no column 'sales'"),
        ({"arm": "arm", "long": "long", "kappa": 0.5}, "needs --short"),
        ({"arm": "arm", "long": "long", "delay": "delay", "fixed_delay": 3}, "only one"),
        ({"arm": "arm", "long": "delay"}, "--long-max"),
    ],
)
def test_options_that_cannot_work_are_explained(options, cause):
    with pytest.raises(InputError, match=cause):
        replay(generated_log(np.random.default_rng(0), 50, unequal=False), ["ucb"], **options)


@pytest.mark.slow
@pytest.mark.parametrize("covers", [covers_in_slots, covers_with_context])
def test_intervals_cover_the_truth_with(covers):
    assert np.mean([list(covers(trial, rows=200).values()) for trial in range(40)]) >= 0.85


def test_features_are_read_from_a_file_as_numbers_or_as_categories(tmp_path):
    rows = ["ad;sale;age;zip;member", "a;1;31,5;01000;true", "b;0;;75000;false", "a;0;40;;true"]
    (path := tmp_path / "log.csv").write_text("\n".join(rows))
    columns = {"arm": "ad", "long": "sale"} | feature_roles(["age", "zip", "member"])
    assert [json.loads(it) for it in read_log(path, columns, LogOptions()).log.contexts] == [
        {"age": 31.5, "zip": "01000", "member": True},
        {"zip": "75000", "member": False},
        {"age": 40, "member": True},
    ]


def test_the_gain_s_interval_is_that_of_a_paired_difference():
    result = replay(generated_log(np.random.default_rng(0), 3000, unequal=False), ["uniform"], **COLUMNS)
    same = result.policies["uniform"]
    assert same.gain.value == pytest.approx(same.value - result.logged.value)
    assert same.gain.interval[0] < 0 < same.gain.interval[1] < np.ptp(same.interval) / 4


def test_the_answer_is_in_the_log_s_units_and_states_its_assumptions():
    log = generated_log(np.random.default_rng(0), 5000, unequal=False)
    log = {"ad": log["arm"], "click": log["short"], "revenue": 600 * log["long"]}
    terms = {"long_max": 500, "cap_rewards": True, "fixed_delay": 50, "kappa": 0.01}
    result = replay(log, ["thompson"], arm="ad", short="click", long="revenue", **terms)
    findings, gain = findings_of(result), 500 * result.policies["thompson"].gain.value
    assert f"more than the log did: +{gain:.1f} in revenue (capped at 500) + 5 × click per row" in findings.answers[0]
    for stated in ("are guessed", "delay is invented", f"There are {np.count_nonzero(log['revenue'])}", "κ = 0.01"):
        assert any(stated in premise for premise in findings.premises)


@pytest.mark.parametrize(("policy", "is_qualified"), [("thompson", True), ("uniform", False)])
def test_even_a_small_loss_by_a_learner_that_saw_most_rows_is_qualified(policy, is_qualified):
    result = replay(generated_log(np.random.default_rng(0), 1000, unequal=False), [policy], **COLUMNS)
    loss = replace(result.policies[policy], gain=Estimate(-0.002, (-0.003, -0.001)), matched=950)
    [answer] = findings_of(replace(result, policies={policy: loss}, doubtful_policies=[])).answers
    assert "less than the log" in answer and ("live it may do better" in answer) == is_qualified


def test_a_log_that_cannot_tell_says_so_and_flags_its_rows():
    findings = findings_of(replay(generated_log(np.random.default_rng(0), 300, unequal=True), ["ucb"], **COLUMNS))
    assert findings.answers[0].startswith("This log cannot tell")
    assert [[row[-1] != "" for row in table.rows] for table in findings.tables] == [[True, False], [False] + [True] * 3]


def test_propensities_that_are_guessed_from_shifting_shares_give_no_answer():
    rng = np.random.default_rng(0)
    late = np.arange(4000) >= 2000
    log = {"ad": rng.random(4000) < np.where(late, 0.8, 0.2), "sale": rng.random(4000) < np.where(late, 0.3, 0.1)}
    result = replay(log, ["wait"], arm="ad", long="sale")
    assert result.doubtful_policies == ["wait"] and "guessed propensities are wrong" in result.warnings[0]


@pytest.mark.slow
def test_thompson_on_its_own_log_earns_about_what_the_log_did():
    assert abs(np.mean([own_log_gain("no-delay", seed)[0] for seed in range(3)])) < 0.02


@pytest.mark.slow
def test_a_signal_is_read_with_its_time_and_teaches_the_policy_before_any_sale():
    rng, second = np.random.default_rng(0), np.arange(3000.0)
    arm = rng.integers(2, size=3000)
    cart = rng.random(3000) < np.take([0.05, 0.3], arm)
    log = {
        "arm": arm,
        "t": second,
        "added": cart * 3,
        "at": np.where(cart, second + 1000, np.nan),
        "wait": second * 0 + 9000,
    }
    log |= {"sale": cart & (rng.random(3000) < 0.5), "took": log["at"] - second}
    columns = {"arm": "arm", "long": "sale", "time": "t", "delay": "wait", "unreported": "zero"}

    def shares(**signals):
        return replay(log, ["thompson"], **columns, **signals).policies["thompson"].shares[:, 1]

    timed = shares(signal={"cart": "added"}, signal_time={"cart": "at"})
    assert timed[:30] == pytest.approx(0.5) and timed[-20:].mean() > 0.65
    assert shares(signal_delay={"cart": "took"}) == pytest.approx(timed)


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        ({"signal": {"cart": "basket"}}, "no column 'basket'"),
        ({"signal": {"cart": "huge"}}, "Row 2, column 'huge'.*too large"),
        ({"signal": {"long": "cart"}}, "--long"),
        ({"signal": {"cart": "arm"}}, "Row 1, column 'arm'"),
        ({"signal_time": {"cart": "cart"}}, "needs --time"),
        ({"signal_time": {"cart": "cart"}, "time": "t"}, "Row 2, column 'cart'.*before the pull"),
    ],
)
def test_a_signal_that_cannot_be_read_is_named(signals, cause):
    with pytest.raises(InputError, match=cause):
        replay(
            {"arm": ["a", "b"], "sale": [1, 0], "cart": [1, 1], "huge": [1, np.inf], "t": [0, 5]},
            ["uniform"],
            arm="arm",
            long="sale",
            **signals,
        )
