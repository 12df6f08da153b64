"""The context model, offline."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from afterpull.offline import Rewards, Visits, simulate
from afterpull_policies.evidence import examples as sampling
from afterpull_policies.evidence.contexts import MOST_FEATURES, Request
from afterpull_policies.evidence.examples import EXAMPLE, Examples
from afterpull_policies.evidence.features import encode_features
from afterpull_policies.evidence.signals import LONG, PULL
from studies.calibration import contest


class Shoppers:
    """A custom environment in which `prefers_first` says who should get the first of two arms."""

    arm_names, kappa, window, unreported, rounds = ("first", "second"), 0.0, 2000, "zero", 6000

    def __init__(self, features, prefers_first):
        self._features, self._prefers_first = features, prefers_first

    def visits(self, first_round, count, rng):
        contexts = [self._features(rng, round_) for round_ in range(first_round, first_round + count)]
        first = np.array([bool(self._prefers_first(context)) for context in contexts])
        return Visits(np.where(first[:, None], [0.2, 0.05], [0.05, 0.2]), contexts=contexts)

    def pull_for(self, visits, first_round, arms, rng):
        chance, luck = np.take_along_axis(visits.values, arms, axis=1), rng.random(arms.shape)
        return Rewards((luck < 2 * chance) * 1.0, (luck < chance) * 1.0, rng.exponential(200, arms.shape))


def coin(rng):
    return bool(rng.random() < 0.5)


def late_regret_share(world, rounds=20):
    """Of the regret that a coin would have, over the last hundredths of the run."""
    result = simulate(world, ["thompson"], runs=1)["thompson"]
    return (result.regret - result.curve[-rounds - 1].value) / (0.075 * world.rounds * rounds / 100)


@pytest.mark.parametrize(
    ("features", "prefers_first"),
    [
        (lambda rng, _: {"price": 1e-9 * rng.lognormal(0, 5)}, lambda it: 3e-11 < it["price"] < 3e-8),
        (lambda rng, _: {"a": coin(rng), "b": coin(rng), "c": coin(rng)}, lambda it: it["a"] != it["b"]),
        (lambda rng, _: {"age": rng.integers(18, 80) if coin(rng) else None}, lambda it: it["age"] is None),
        (lambda rng, at: {"new": "xy"[coin(rng)] if at > 2000 else None}, lambda it: it["new"] == "x"),
        (lambda rng, _: {f"x{at}": rng.normal() for at in range(70)}, lambda it: it["x7"] > 0),
        (lambda rng, at: {"a": coin(rng), "id": str(at), "sent": at, f"key{at}": 1}, lambda it: it["a"]),
    ],
    ids=["a hump on any scale", "an interaction", "a missing value", "a late feature", "70 numbers", "junk"],
)
@pytest.mark.slow
def test_it_learns(features, prefers_first):
    assert late_regret_share(Shoppers(features, prefers_first)) < 0.35


@pytest.mark.parametrize("terms", [{}, {"unreported": "ignore", "kappa": 0.1}], ids=["zero", "ignore, with κ"])
@pytest.mark.slow
def test_it_catches_an_arm_that_is_clickbait_only_on_phones(terms):
    revenue = {"kind": "beta", "a": 2, "b": 50, "chance": 0.1} if not terms else 0.1
    contexts = [
        {"context": {"device": "phone"}, "short": [2, 1], "long": [0.2, 1.5]},
        {"context": {"device": "laptop"}, "short": [2, 1], "long": [2, 1]},
    ]
    world = contest([revenue] * 2, rounds=10_000, contexts=contexts, **terms)
    results = simulate(world, ["thompson", "uniform"], runs=1)
    assert results["thompson"].regret < 0.35 * results["uniform"].regret


def rows_of(draws, kind=PULL, count=1, amount=0.0, arm=0):
    rows = np.zeros(len(draws), EXAMPLE)
    rows["kind"], rows["count"], rows["draw"], rows["amount"], rows["arm"] = kind, count, draws, amount, arm
    return rows


def test_the_sample_is_bounded_spares_small_arms_and_stands_for_all(monkeypatch):
    monkeypatch.setattr(sampling, "_CAPACITY", (2000, 2000, 2000))
    examples, rng = Examples(), np.random.default_rng(0)
    for turn in range(20):
        rows = rows_of(rng.random(1000), arm=np.arange(1000) < 10)
        rows["context"] = np.arange(1000)
        examples.add(
            rows, [Request(encode_features({"id": f"{turn}-{at}", f"key{turn}-{at}": 1})) for at in range(1000)]
        )
    assert len(examples.table.keys) == len(examples.rows) <= 2000 and (examples.rows["arm"] == 1).sum() == 200
    assert len(examples.table.features) <= MOST_FEATURES and examples.table.overflow
    assert examples.visitors().sum() == pytest.approx(20_000, rel=0.1)


@given(st.permutations(range(3)))
def test_a_refund_cancels_its_example_in_any_order(order):
    changes, examples = [(1, 0.5), (-1, 0.5), (1, 0.25)], Examples()
    for count, amount in map(changes.__getitem__, order):
        examples.add(rows_of([0.3], LONG, count, amount), [Request(b'{"a":1}')])
    assert examples.rows[["count", "amount"]].tolist() == [(1, 0.25)]
