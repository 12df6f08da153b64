"""A world that changes: short forms of the studies of drift, uploads and false winners."""

import numpy as np
import pytest

from afterpull.offline import InputError, Rewards, simulate
from afterpull_policies.inference.diagnosis import notable_changes
from afterpull_policies.model.posterior import Posterior
from studies.calibration import CHANGING, CONTESTS, contest, current_coverage, looks, share_with_a_winner


@pytest.mark.parametrize(
    ("factors", "best"),
    [
        ({"short": [0.3, 1, 1], "long": [0.3, 1, 1]}, 1),
        ({"long": [0.3, 1, 1]}, 1),
        ({"short": [1, 1, 3], "long": [1, 1, 5]}, 2),
        ({"short": [0.3] * 3, "long": [0.3] * 3}, 0),
    ],
    ids=["the leader fades", "the leader's checkout breaks", "a loser rises", "a sale ends"],
)
@pytest.mark.slow
def test_thompson_ends_on_the_best_arm_after(factors, best):
    world = contest([0.15, 0.1, 0.06], rounds=40_000, drift=[{"round": 15_000, **factors}])
    assert simulate(world, ["thompson"], runs=8)["thompson"].shares[-10:, best].mean() > 0.85


class ConstantLeader:
    """The best arm's short reward never varies, and those of the others do."""

    rounds, kappa, window, unreported = 10_000, 0.1, None, "ignore"
    arm_names = tuple("abcde")
    means = np.array([0.8, 0.7, 0.7, 0.7, 0.7])
    values = means + kappa * np.array([1, 0.7, 0.7, 0.7, 0.7])

    def pull(self, first_round, arms, rng):
        short, long = rng.beta(3 * self.means[arms], 3 * (1 - self.means[arms]), (2, *arms.shape))
        return Rewards(np.where(arms == 0, 1, short), long, np.full(arms.shape, 100.0))


def test_a_leader_whose_reward_never_varies_does_not_make_the_others_seem_to_change():
    shares = simulate(ConstantLeader(), ["thompson"], runs=4)["thompson"].shares
    assert np.mean(shares[len(shares) // 2 :], axis=0)[0] > 0.98


def test_regret_is_counted_against_the_best_arm_of_each_round():
    world = contest([0.2, 0.1], rounds=2000, drift=[{"round": 1000, "long": [0, 1]}], contexts=[{"eligible": ["0"]}])
    assert simulate(world, ["uniform"], runs=2)["uniform"].regret == 0
    assert simulate(world | {"contexts": []}, ["uniform"], runs=50)["uniform"].regret == pytest.approx(100, rel=0.03)


def test_uploads_hold_long_rewards_back():
    world = contest([0.5, 0.1], rounds=4000)
    prompt, uploaded = (simulate(world, ["delay-only"], runs=5, upload_every=it)["delay-only"] for it in (None, 3000))
    assert uploaded.shares[40:70, 0].mean() < 0.6 < 0.9 < min(prompt.shares[40:70, 0].mean(), uploaded.shares[-1, 0])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"drift": [{"round": 0, "long": [1]}]}, "one for each of the 2 arms"),
        ({"drift": [{"round": 5}, {"round": 1}]}, "in order"),
        ({"contexts": [{"eligible": ["z"]}]}, "'z'"),
    ],
)
def test_a_bad_world_names_its_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        simulate(contest([0.1, 0.1], **fields), ["uniform"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all rates triple", "daily seasons", "unequal eligibility", "nightly uploads"])
def test_identical_arms_seldom_get_a_winner(name):
    assert share_with_a_winner(CONTESTS[name], experiments=60, every=1000) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", ["all rates triple", "nightly uploads"])
def test_current_rates_cover_the_truth(name):
    assert current_coverage(CHANGING[name], runs=6).mean() >= 0.9


@pytest.mark.slow
def test_a_jump_in_all_rates_is_no_change_of_an_arm_when_arms_take_turns():
    world, policy = CONTESTS["all rates triple, ucb"]
    posterior = Posterior(*looks(world, policy, 0, [15_000], runs=120))
    assert notable_changes(posterior).epoch.any(axis=-1).mean() <= 0.03
