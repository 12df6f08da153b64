"""Catalogue scenarios, made from a seed."""

from typing import Any

import numpy as np

ROUNDS = 200_000
_CATEGORIES, _SELLERS, _FORMATS = 10, 80, 3
_LATE = {"kind": "lognormal", "median": 8_000, "sigma": 1.0}


def catalog(
    rng: np.random.Generator,
    arms: int = 4_000,
    life: int | None = 25_000,
    candidates: int = 20,
    features: float = 1.0,
    own: float = 0.2,
    loud: float = 0.0,
    popularity: float = 0.0,
    rounds: int = ROUNDS,
) -> dict[str, Any]:
    """`features` scales all that features do, and `own` is the spread of what they leave unexplained.

    The share `loud` of the arms get twice the clicks and a quarter of the sales per click. An arm is offered in
    proportion to its rank to the power of minus `popularity`.
    """
    category, seller, shape = (rng.integers(it, size=arms) for it in (_CATEGORIES, _SELLERS, _FORMATS))
    log_price, is_loud = rng.normal(0, 1, arms), rng.random(arms) < loud

    def chance(mean: float, by_price: float, if_loud: float, spread: float) -> list[float]:
        explained = (
            rng.normal(0, 0.2, _SELLERS)[seller] + rng.normal(0, 0.1, _CATEGORIES)[category] + by_price * log_price
        )
        factor = np.exp(features * explained + rng.normal(0, spread, arms)) * np.where(is_loud, if_loud, 1)
        return np.minimum(mean * factor, 0.9).round(4).tolist()

    starts = rng.integers(-(life or 0), rounds, arms)
    listed = [
        {
            "name": f"item-{at}",
            "features": {
                "category": f"c{category[at]}",
                "seller": f"s{seller[at]}",
                "format": f"f{shape[at]}",
                "price": round(30 * float(np.exp(log_price[at])), 2),
                "tone": "loud" if is_loud[at] else "plain",
            },
            "weight": (at + 1.0) ** -popularity,
        }
        | ({"from": max(int(starts[at]), 0), "until": int(starts[at]) + life} if life else {})
        for at in range(arms)
    ]
    by_format = {
        device: rng.lognormal(0, 0.2 * features, _FORMATS).round(3).tolist() for device in ("phone", "desktop")
    }
    contexts = [
        {
            "context": {"interest": f"i{interest}", "device": device, "country": country},
            "tastes": {
                "short": {
                    "category": {f"c{interest}": 2**features},
                    "format": {f"f{at}": it for at, it in enumerate(factors)},
                }
            },
        }
        for interest in range(_CATEGORIES)
        for device, factors in by_format.items()
        for country in ("DE", "FR", "US")
    ]
    signals = [
        {"name": "short", "chance": chance(0.05, -0.1, 2, own), "delay": {"kind": "fixed", "rounds": 0}},
        {"name": "long", "after": "short", "chance": chance(0.2, -0.2, 0.25, own / 2), "delay": _LATE},
    ]
    world = {"rounds": rounds, "window": 40_000, "unreported": "zero", "candidates": candidates}
    return world | {"arms": listed, "contexts": contexts, "signals": signals}


def without_features(world: dict[str, Any]) -> dict[str, Any]:
    """The same rewards, but the policy is told nothing of the arms. Tastes become factors by arm."""

    def factors(tastes: dict[str, dict[str, float]]) -> list[float]:
        return [
            float(np.prod([by.get(arm["features"][name], 1) for name, by in tastes.items()])) for arm in world["arms"]
        ]

    contexts = [
        {
            "weight": it.get("weight", 1),
            "context": it["context"],
            "signals": {name: factors(by) for name, by in it["tastes"].items()},
        }
        for it in world.get("contexts", ())
    ]
    return world | {"arms": [arm | {"features": {}} for arm in world["arms"]], "contexts": contexts, "score": None}


def built_in(seed: int = 0) -> dict[str, dict[str, Any]]:
    rng = np.random.default_rng(seed)
    return {
        "ads come and go": catalog(rng),
        "loud ads": catalog(rng, loud=0.25),
        "a ranker's score": catalog(rng, own=0.45) | {"score": {"signal": "short", "noise": 0.3}},
        "a long tail": catalog(rng, arms=20_000, life=None, popularity=0.7),
        "useless features": catalog(rng, arms=500, life=None, features=0, own=0.4),
        "ten arms": catalog(rng, arms=10, life=None, candidates=10, features=0, own=0.3),
    }
