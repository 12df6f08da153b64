"""Random scenarios, far more varied than the ten that are built in."""

from collections.abc import Iterator
from typing import Any

import numpy as np

LINKS = ("proportional", "noisy", "clickbait", "unrelated", "inverse", "absent")
DELAYS = ("lognormal", "advertising", "fixed", "by arm", "by reward", "none", "at the end")
ARMS = (2, 3, 5, 10, 30, 100)
CHANGES = ("the leader falls", "the leader's sales fall", "a loser rises", "all rates move", "arms wander")
_LONGEST_WINDOW = 0.25  # of the run


def varied_worlds(count: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each link meets each kind of delay once in every 42; all else is drawn at random."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        link, delay = LINKS[number % len(LINKS)], DELAYS[number % len(DELAYS)]
        arms, rate, revenue = int(rng.choice(ARMS)), rng.choice([0.05, 0.15, 0.6]), rng.random() < 0.3
        zero = delay != "by reward" and (revenue or delay == "at the end" or rng.random() < 0.6)
        rounds = 20_000 if rate > 0.5 else 100_000
        short = rate * rng.uniform(0.4, 1, arms)
        long = np.minimum(_long_means(link, short, rng) * rng.choice([0.2, 0.6]), 0.95)
        typical, delays_per_window = rounds * rng.choice([0.01, 0.05, 0.15]), 30 if delay == "advertising" else 10
        if delay == "at the end":
            delays_per_window = 1 / rng.uniform(0.8, 0.98)
        if zero:  # a window that outlasted the run would leave `wait` nothing to learn from
            typical = min(typical, rounds * _LONGEST_WINDOW / delays_per_window)
        world = {
            "rounds": rounds,
            "kappa": 0 if revenue else float(rng.choice([0, 0, 0.1])),
            "unreported": "zero" if zero else "ignore",
            "window": delays_per_window * typical if zero else None,
            "link": "funnel" if (long <= short).all() and link != "absent" and rng.random() < 0.7 else "independent",
            "arms": [
                {
                    "name": str(arm),
                    "short": short[arm] * (link != "absent"),
                    "long": {"kind": "beta", "a": 1.5, "b": 30, "chance": long[arm]} if revenue else long[arm],
                    **_delays(delay, typical, rng),
                }
                for arm in range(arms)
            ],
        }
        label = f"{arms} arms, {link} link, delay {delay}, short rate {rate}, {world['unreported']}"
        yield label + ", revenue" * revenue, world


def drifting_worlds(count: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    rng = np.random.default_rng([seed, 1])
    for number, (label, world) in enumerate(varied_worlds(count, seed + 1)):
        change = CHANGES[(number + number // len(LINKS)) % len(CHANGES)]
        longs = np.array(
            [arm["long"]["chance"] if isinstance(arm["long"], dict) else arm["long"] for arm in world["arms"]]
        )
        yield f"{label}, {change}", world | {"drift": _drift(change, longs, world["rounds"], rng)}


def _drift(change: str, longs: np.ndarray, rounds: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    if change == "arms wander":
        walk = np.exp(rng.normal(0, 0.06, (40, len(longs))).cumsum(axis=0)).tolist()
        return [{"round": at * rounds // 40, "short": factors, "long": factors} for at, factors in enumerate(walk)]
    factors = np.ones(len(longs))
    if change == "all rates move":
        factors *= rng.choice([0.4, 1.4])
    elif change == "a loser rises":
        loser = rng.choice(longs.argsort()[:-1])
        factors[loser] = rng.uniform(1.2, 1.6) * longs.max() / longs[loser]
    else:
        factors[longs.argmax()] = rng.uniform(0.2, 0.6)
    short = None if change == "the leader's sales fall" else factors.tolist()
    return [{"round": int(rounds * rng.uniform(0.2, 0.6)), "short": short, "long": factors.tolist()}]


def _long_means(link: str, short: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if link in ("unrelated", "absent"):
        return short.max() * rng.uniform(0.4, 1, len(short))
    if link == "inverse":
        return short.max() + short.min() - short
    long = short * rng.lognormal(0, 0.25 if link == "noisy" else 0.03, len(short))
    if link == "clickbait":
        long[short.argsort()[-max(len(short) // 5, 1) :]] *= 0.3
    return long


def _delays(kind: str, typical: float, rng: np.random.Generator) -> dict[str, Any]:
    def lognormal(median: float) -> dict[str, Any]:
        return {"kind": "lognormal", "median": median, "sigma": 1}

    if kind == "advertising":  # `typical` is a day: a third within an hour, half after a day, a tail of weeks
        days = np.interp(np.linspace(0, 1, 301), [0, 1 / 3, 0.5, 0.75, 0.9, 1], [0, 1 / 24, 1, 6, 15, 30])
        return {"delay": {"kind": "observed", "rounds": (typical * days).tolist()}}
    if kind == "by reward":
        return {"delay": lognormal(typical), "zero_delay": lognormal(typical / 10)}
    if kind in ("fixed", "none", "at the end"):
        return {"delay": {"kind": "fixed", "rounds": typical * (kind != "none")}}
    return {"delay": lognormal(typical * (2 ** rng.uniform(-2, 2) if kind == "by arm" else 1))}
