import doctest
import json

import numpy as np
import pytest

import afterpull.offline
from afterpull.offline import InputError, simulate
from afterpull.offline.simulating import SCENARIOS, environment_of
from tests.harness import afterpull as run


def one_arm(delay, **fields):
    return {"rounds": 10, "arms": [{"name": "a", "short": 0.5, "long": 0.25, "delay": delay, **fields}]}


def draw(scenario):
    return environment_of(scenario).pull(0, np.zeros((1000, 100), dtype=int), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("delay", "median"),
    [
        ({"kind": "fixed", "rounds": 7}, 7),
        ({"kind": "lognormal", "median": 500, "sigma": 1}, 500),
        ({"kind": "pareto", "alpha": 0.5, "scale": 100}, 300),
        ({"kind": "geometric", "mean": 1000}, 693),
        ({"kind": "observed", "rounds": [1, 40, 40, 900]}, 40),
    ],
)
def test_delays_follow_their_distribution(delay, median):
    assert np.median(draw(one_arm(delay)).delay) == pytest.approx(median, rel=0.03)


def test_funnels_beta_rewards_losses_and_delays_of_zeros():
    revenue = {"kind": "beta", "a": 1, "b": 3, "chance": 0.2}
    arm = one_arm({"kind": "fixed", "rounds": 9}, long=revenue, zero_delay={"kind": "fixed", "rounds": 2}, lost=0.1)
    short, long, delay, *_ = draw(arm | {"link": "funnel"})
    assert (short.mean(), long.mean(), np.isinf(delay).mean()) == pytest.approx((0.5, 0.05, 0.1), rel=0.04)
    assert not long[short == 0].any()
    assert (set(delay[long > 0]), set(delay[long == 0])) == ({9, np.inf}, {2, np.inf})


@pytest.mark.slow
def test_regret_agrees_with_a_separate_implementation():
    published = {
        "uniform": 6000,
        "ucb": 1251,
        "se": 2392,
        "pse:pooled": 3360,
        "wait": 742,
        "eager": 1048,
        "short-only": 198,
    }
    results = simulate("fixed-delay", published, runs=30)
    assert {name: result.regret for name, result in results.items()} == pytest.approx(published, rel=0.15)
    assert all(result.interval[0] < result.regret < result.interval[1] for result in results.values())


def test_the_built_in_scenarios_load():
    assert [len(environment_of(name).arm_names) > 1 for name in SCENARIOS] == [True] * 10


@pytest.mark.parametrize(
    ("scenario", "policy", "cause"),
    [
        ("clikbait", "ucb", "clickbait"),
        ("clickbait", "greedy", "thompson"),
        (one_arm({"kind": "fixed", "round": 1}), "ucb", "arms.0.delay.fixed.round"),
        (one_arm({"kind": "fixed", "rounds": 1}, long=0.9) | {"link": "funnel"}, "ucb", "funnel"),
        (one_arm(0), "ucb", r"valid: arms.0.delay: [^;]*$"),  # and not, besides, that there are no arms
    ],
)
def test_bad_input_names_its_cause(scenario, policy, cause):
    with pytest.raises(InputError, match=cause):
        simulate(scenario, [policy])


@pytest.mark.slow
def test_the_command_is_seeded_prints_only_json_and_writes_a_log_that_replays(tmp_path):
    log = tmp_path / "log.csv"
    command = ("simulate", "no-delay", "--policy", "uniform", "--runs", 3, "--json", "--log", log)
    first = run(*command)
    assert first.stdout == run(*command).stdout
    assert json.loads(first.stdout)["policies"]["uniform"].keys() >= {"regret", "interval"}
    flags = [f"--{column}={column}" for column in ("arm", "short", "long", "delay", "propensity")]
    replayed = json.loads(run("replay", log, *flags, "--policy", "thompson", "--json").stdout)
    assert replayed["rows"] == sum(arm["rows"] for arm in replayed["arms"].values()) == 20_000
    assert replayed["policies"]["thompson"]["value"] > replayed["logged"]["interval"][1]


def test_the_example_in_the_docstring_runs():
    assert tuple(doctest.testmod(afterpull.offline)) == (0, 3)
