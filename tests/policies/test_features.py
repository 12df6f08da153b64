"""The model of candidates' features, and the ranker that decides by it."""

import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.sparse import csr_array

from afterpull.offline import simulate
from afterpull.offline.simulating import environment_of
from afterpull_policies.decide.ranking import Asked
from afterpull_policies.evidence import arm_sums, examples
from afterpull_policies.evidence.arm_sums import ArmSums
from afterpull_policies.evidence.candidates import Candidates
from afterpull_policies.evidence.contexts import NO_FEATURES, Request
from afterpull_policies.evidence.features import encode_features
from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.signals import PULL, SHORT
from afterpull_policies.model.features.regression import Counts, regress
from afterpull_policies.model.features.screening import STEP
from afterpull_policies.offline.catalog_player import CatalogPlayer
from afterpull_policies.offline.catalog_simulator import CatalogSimulator
from afterpull_policies.offline.environment import Rewards
from afterpull_policies.offline.ledger import Batch
from studies.catalog_worlds import catalog, without_features


def played(visit, rounds, delay=0, at_once=100):
    """`visit(round, rng)` gives a context, candidates and each one's rate. Returns the player and the arms shown."""
    player, rng, shown = (
        CatalogPlayer(Rules(unreported="zero", window=rounds), "thompson", 1, rounds),
        np.random.default_rng(1),
        [],
    )
    for first in range(0, rounds, at_once):
        player.refit_if_due(first, first)
        visits = [visit(it, rng) for it in range(first, first + at_once)]
        asked = [Asked(encode_features(context), candidates) for context, candidates, _ in visits]
        chosen = [it.positions.item() for it in player.ranker.draw(asked)]
        hits = rng.random(at_once) < [rates[at] for (*_, rates), at in zip(visits, chosen, strict=True)]
        time, delays = np.arange(first, first + at_once, dtype=float), np.full((at_once, 1), float(delay))
        posted = Rewards(delays * np.nan, np.where(hits, 1, np.nan)[:, None], delays)
        requests = [Request(it.context, shown=it.candidates.shown(at)) for it, at in zip(asked, chosen, strict=True)]
        player.record(
            Batch.in_one_column(posted, time[:, None] + delay + 1, 0 * delays, time, np.zeros(at_once, int)), requests
        )
        shown += [it.shown.arm for it in requests]
    return player, shown


def chances(player, candidates, **context):
    return player.ranker.preview([Asked(encode_features(context) or NO_FEATURES, candidates)])[0].probabilities[0]


def test_the_weights_are_those_of_a_negative_binomial_regression_in_statsmodels():
    rng, arms, shape = np.random.default_rng(1), 400, 4.0
    design, exposure = rng.normal(size=(arms, 3)), rng.uniform(20, 200, arms)
    events = rng.poisson(0.1 * exposure * np.exp(design @ [0.5, -0.3, 0]) * rng.gamma(shape, 1 / shape, arms)) * 1.0
    family = sm.families.NegativeBinomial(alpha=1 / shape)
    theirs = sm.GLM(events, sm.add_constant(design), family, exposure=exposure).fit()

    ours = regress(
        csr_array(design), Counts(np.arange(arms), events, exposure), np.full(3, 1e4), shape, np.zeros(3), 1e-3
    )
    assert [ours.constant, *ours.weights] == pytest.approx(theirs.params, abs=1e-3)
    assert ours.information**-0.5 == pytest.approx(theirs.bse[1:], rel=0.1)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e7])
def test_a_score_on_any_scale_is_judged_against_the_others_of_its_request(scale):
    """The ranker's scores are higher on some queries, which says nothing of the visitor."""

    def visit(number, rng):
        rates, offset = rng.uniform(0.02, 0.4, 4), rng.lognormal(0, 2)
        names = [f"{number}-{at}" for at in range(4)]
        return {}, Candidates(names, [{"score": it * offset * scale} for it in rates.tolist()]), rates

    player, _ = played(visit, 4_000)
    scores = [{"score": 0.1 * scale}, {"score": 0.3 * scale}]
    assert chances(player, Candidates("ab", scores, boosts=[1.07, 1]))[1] > 0.95


def test_a_new_arm_gets_the_visitors_who_like_its_kind():
    def visit(number, rng):
        likes, kinds = rng.choice(list("xyz")).item(), rng.permutation(list("xyz")).tolist()
        candidates = Candidates([f"{kind}{rng.integers(50)}" for kind in kinds], [{"kind": it} for it in kinds])
        return {"likes": likes}, candidates, [0.3 if it == likes else 0.1 for it in kinds]

    player, _ = played(visit, 3_000)
    new = Candidates("abc", [{"kind": it} for it in "xyz"])
    assert np.diag([chances(player, new, likes=it) for it in "xyz"]).min() > 0.9
    assert (player.fit.importance[0].feature, player.fit.importance[0].visitor_feature) == ("kind", "likes")


def test_an_arms_own_rewards_overrule_its_features_and_so_does_a_change():
    def visit(number, rng):
        arms = ["odd", *(f"{kind}{rng.integers(20)}" for kind in ("good", "poor"))]
        features = [{"kind": it} for it in ("good", "good", "poor")]
        return {}, Candidates(arms, features), [0.6 if number < 3_000 else 0.05, 0.25, 0.1]

    _, shown = played(visit, 7_000)
    assert shown[2_000:3_000].count("odd") > 900 and shown[5_000:].count("odd") < 200


def test_the_best_arm_keeps_most_traffic_when_all_rates_fall_together():
    def visit(number, rng):
        arms = ["best", f"other{rng.integers(20)}"]
        return {}, Candidates.plain(arms), np.array([0.6, 0.25]) / (1 if number < 2_000 else 4)

    assert played(visit, 5_000)[1][2_000:].count("best") > 2_400


def test_an_arm_that_is_retrieved_for_poor_queries_is_not_taken_for_a_poor_arm():
    def visit(number, rng):
        if rng.random() < 0.5:
            return {}, Candidates.plain(["rich", "worse"]), [0.4, 0.4]
        if rng.random() < 0.7:
            return {}, Candidates.plain(["poor", "better"]), [0.05, 0.1]
        return {}, Candidates.plain(["worse", "better"]), [0.1, 0.2]

    player, _ = played(visit, 10_000)
    assert chances(player, Candidates.plain(["worse", "better"]))[1] > 0.8


def test_thousands_of_new_arms_do_not_flood_the_traffic_while_their_rewards_are_pending():
    def visit(number, rng):
        old = rng.choice(20, 5, replace=False)
        new = rng.choice(3_000, 15 * (number >= 5_000), replace=False)
        arms = [f"old{it}" for it in old] + [f"new{it}" for it in new]
        return {}, Candidates.plain(arms), [*np.linspace(0.03, 0.3, 20)[old], *np.full(len(new), 0.16)]

    _, shown = played(visit, 8_000, delay=1_500)
    assert np.mean([it.startswith("new") for it in shown[5_000:]]) < 0.2


def test_steps_whose_pulls_were_thinned_away_do_not_seem_to_have_had_high_rates(monkeypatch):
    monkeypatch.setattr(examples, "_CAPACITY", (1_500, *examples._CAPACITY[1:]))
    player, _ = played(lambda number, rng: ({}, Candidates.plain(["a", "b"]), [0.2, 0.2]), 8_000, at_once=20)
    model = player.fit.model
    (of_steps,) = (columns for term, columns in model.design.columns.items() if term[0].feature == STEP)
    assert np.abs(model.weights[:, of_steps]).max() < 0.2


def test_sums_stay_exact_for_the_arms_in_use_while_idle_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr(arm_sums, "MOST_ARMS", 100)
    sums = ArmSums()
    for turn in range(50):
        names, rows = ["steady", *(f"{turn}-{at}" for at in range(39))], np.zeros(80, examples.EXAMPLE)
        rows["kind"], rows["amount"] = np.repeat([PULL, SHORT], 40), np.repeat([0, 0.5], 40)
        rows["count"], rows["time"], rows["context"] = 1, turn, np.tile(range(40), 2)
        sums = sums.adding(rows, names, np.zeros((2, 80)))
        sums = sums.without_idle(-1, np.equal(sums.names, "0-0"))
        assert len(sums.names) <= 100 and {*names, "0-0"} <= {*sums.names}
    assert (sums.by_arm(sums.pulls)[0], sums.by_arm(sums.amount)[0, 0]) == (50, 25) and (sums.arm == 0).sum() < 10


@pytest.mark.slow
def test_a_good_rankers_score_is_matched_within_thousands_of_requests_and_then_beaten():
    world = catalog(np.random.default_rng(1), arms=1_000, life=None, own=0.45, loud=0.25, rounds=60_000)
    world = environment_of(world | {"score": {"signal": "short", "noise": 0.3}})
    ours, theirs = (
        np.concatenate(
            [it.offers.regret(it.positions, np.ones(1)) for it in CatalogSimulator(world, policy, 1).stretches()]
        )
        for policy in ("thompson", "top-score")
    )
    assert ours[2_000:5_000].mean() < 1.15 * theirs.mean() and ours[40_000:].mean() < 0.5 * theirs.mean()


@pytest.mark.slow
def test_useless_features_cost_little():
    world = catalog(np.random.default_rng(1), arms=200, life=None, features=0, own=0.4, rounds=40_000)
    told, blind = (simulate(it, "thompson", runs=2)["thompson"].regret for it in (world, without_features(world)))
    assert told < 1.2 * blind


def test_encoded_features_hold_no_more_memory_than_their_length_needs():
    tracemalloc.start()
    try:
        kept = [encode_features({"age": age, "device": "phone"}) for age in range(1_000)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held / len(kept) < 200
