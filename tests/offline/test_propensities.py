"""Rows that cannot have come from their propensities give no answer, and sound logs pass."""

from dataclasses import replace

import numpy as np
import pytest

from afterpull.offline import replay
from afterpull.offline.options import LogOptions
from afterpull.offline.propensities import sample_ratio_mismatch
from afterpull.offline.reading import read_log
from afterpull.offline.report import findings_of
from afterpull.offline.simulating import environment_of
from afterpull.offline.writing import write_log
from tests.harness import one_store

COLUMNS = {name: name for name in ("arm", "long", "propensity")}


def log_of(arm, propensity, **more):
    columns = {"arm": arm, "propensity": np.broadcast_to(propensity, len(arm)), "long": np.ones(len(arm))} | more
    return read_log(columns, {name: name for name in columns}, LogOptions()).log


def adaptive_log(rng, rows=2000, arms=4):
    """Its probabilities follow its own past choices, and some fall very low."""
    counts, arm, propensity = np.ones(arms), [], []
    for _ in range(rows // 50):
        chances = rng.dirichlet(0.3 + counts / counts.sum())
        arm.append(drawn := rng.choice(arms, 50, p=chances))
        propensity.append(chances[drawn])
        counts += np.bincount(drawn, minlength=arms)
    return np.concatenate(arm), np.concatenate(propensity)


def test_an_uneven_split_with_even_propensities_claims_no_gain():
    arm, click = np.repeat(list("aabb"), [1385, 145, 788, 134]), np.repeat([0, 1, 0, 1], [1385, 145, 788, 134])
    order = np.random.default_rng(0).permutation(len(arm))
    result = replay({"arm": arm[order], "long": click[order], "propensity": [0.5] * len(arm)}, ["wait"], **COLUMNS)
    findings = findings_of(result)
    assert findings.answers[0].startswith("This log cannot tell") and findings.tables[0].rows[0][2:4] == ["–", "–"]
    [warning] = result.warnings
    assert "'b' has 922 rows, where they promise about 1,226" in warning


def test_one_of_many_arms_in_a_fixed_split_has_lost_rows():
    assert sample_ratio_mismatch(log_of(np.repeat(range(20), [250] + [500] * 19), 0.05))[:3] == ("0", 0, 250)


def test_an_adaptive_log_has_an_arm_s_rows_twice():
    arm, propensity = adaptive_log(np.random.default_rng(0), rows=6000)
    rows = np.r_[np.arange(len(arm)), np.flatnonzero(arm == 2)]
    assert sample_ratio_mismatch(log_of(arm[rows], propensity[rows])).arm == "2"


def test_an_arm_is_judged_within_its_slot_and_where_it_was_on_offer():
    in_slots = log_of(np.repeat([0, 1, 0, 1], [700, 300, 300, 700]), 0.5, slot=np.repeat([1, 2], 1000))
    offers = np.repeat(["[0, 1]", "[2, 3]"], 1000)
    on_offer = log_of(np.repeat(range(4), [700, 300, 500, 500]), 0.5, eligible=offers)
    assert sample_ratio_mismatch(in_slots).promised == sample_ratio_mismatch(on_offer).promised == 500


@pytest.mark.parametrize(
    ("rows", "propensity"),
    [([100_000] * 3, 0.33), ([100_000] * 6, 0.17), ([900, 100], 1.0), ([900, 900, 100, 100], 0.5), ([500], 1.0)],
    ids=["rounded down", "rounded up", "deterministic", "offers that are not logged", "one arm"],
)
def test_a_sound_split_passes(rows, propensity):
    assert sample_ratio_mismatch(log_of(np.repeat(range(len(rows)), rows), propensity)) is None


@pytest.mark.slow
def test_adaptive_and_fixed_logs_raise_no_false_alarm():
    rng, alarms = np.random.default_rng(0), 0
    log, split = log_of(np.arange(2000) % 4, 0.25), np.array([0.6, 0.3, 0.09, 0.01])
    for _ in range(1000):
        fixed = rng.choice(4, 2000, p=split)
        for arm, propensity in (adaptive_log(rng), (fixed, split[fixed])):
            alarms += sample_ratio_mismatch(replace(log, arm=arm, propensity=propensity)) is not None
    assert alarms == 0


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "slots"), [("thompson", []), ("thompson", [1, 0.5]), ("ucb", []), ("se", [])])
def test_a_policy_s_own_log_passes(tmp_path, policy, slots):
    delay = {"kind": "geometric", "mean": 50}
    arms = [{"name": str(mean), "short": mean, "long": mean, "delay": delay} for mean in (0.1, 0.2, 0.3, 0.7)]
    world = environment_of({"rounds": 3000, "arms": arms, "slots": slots})
    write_log(world, policy, 0, False, None, path := tmp_path / "log.csv")
    columns = COLUMNS | ({"slot": "slot"} if slots else {})
    assert sample_ratio_mismatch(read_log(path, columns, LogOptions()).log) is None


@one_store
@pytest.mark.anyio
@pytest.mark.slow
@pytest.mark.parametrize("policy", ["thompson", "uniform"])
async def test_an_export_passes_whatever_was_done_to_its_experiment(api, clock, policy):
    await api.define("abc", policy=policy, holdout={"arm": "a", "share": 0.2}, window_seconds=1000)
    changes = {}, {"arms": list("abcd")}, {"pinned": "b"}, {"pinned": None, "explore_floor": 0.1}, {"arms": list("acd")}
    for change in changes:
        await api.change(**change)
        for asked in ({}, {"eligible": ["a", "c"]}):
            await api.play(3, 200, {"c": 1}.get, **asked)
        for _ in range(50):
            await api.slate(2)
        clock.advance(10)
    log = read_log(await api.rows(), {}, LogOptions()).log
    assert len(log) > 3000 and sample_ratio_mismatch(log) is None
