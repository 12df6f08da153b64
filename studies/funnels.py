"""Regret with further signals: `python -m studies.funnels`, or with a SEED for random funnels."""

import sys
from typing import Any

import numpy as np
from scipy.stats import gmean

from afterpull.offline import Simulation, simulate

from .markdown import print_table
from .parallel import in_parallel
from .traffic import DATA, shown, world_at

RUNS, RANDOM_RUNS, SEED = 20, 4, 1
COLUMNS = ("thompson", "without the further signals", "delay-only", "wait")
KINDS = ("chain", "two routes", "side steps", "misleading step", "common cause", "fixed days")
_WORLDS_PER_KIND = 3


def built_in() -> dict[str, dict[str, Any]]:
    return {path.stem: world_at(path) for path in sorted((DATA / "funnels").glob("*.json"))}


def unposted(world: dict[str, Any]) -> dict[str, Any]:
    return world | {"signals": [it | {"posted": it["name"] in ("short", "long")} for it in world["signals"]]}


def random_funnel(kind: str, rng: np.random.Generator) -> dict[str, Any]:
    arms, rounds = int(rng.choice([3, 8, 20])), 150_000

    def step(name: str, mean: float, spread: float, median: float, **rest: Any) -> dict[str, Any]:
        chance = np.minimum(mean * rng.lognormal(0, spread, arms), 0.95).tolist()
        fixed = {"kind": "fixed", "rounds": median}
        delay = fixed if kind == "fixed days" else {"kind": "lognormal", "median": median + 1, "sigma": 0.8}
        return {"name": name, "chance": chance, "delay": delay, **rest}

    late, spreads = rng.uniform(8_000, 25_000), rng.choice([0.05, 0.15, 0.3], 3)
    short = step("short", rng.uniform(0.08, 0.4), spreads[0], 0)
    cart = step("cart", rng.uniform(0.2, 0.5), spreads[1], late / rng.choice([5, 50]), after="short")
    long = step("long", rng.uniform(0.15, 0.5), 0.05, late, after="cart")
    if kind == "chain":
        signals = [short, cart, step("checkout", 0.6, spreads[2], late / 4, after="cart"), long | {"after": "checkout"}]
    elif kind == "two routes":  # half of the sales have no cart
        signals = [
            short,
            cart,
            long | {"otherwise": (np.multiply(short["chance"], 0.1 * rng.lognormal(0, 0.1, arms))).tolist()},
        ]
    elif kind == "side steps":
        signals = [short, cart, *(step(it, 0.3, 0.4, late / 3, after="short") for it in ("share", "zoom")), long]
    elif kind == "misleading step":  # arms that fill more carts sell no more for it
        cart = step("cart", 0.3, 0.4, late / 20, after="short")
        signals = [short, cart, long | {"chance": np.minimum(0.08 / np.array(cart["chance"]), 1).tolist()}]
    elif kind == "common cause":  # keen visitors both scroll and buy, but making them scroll sells nothing
        signals = [short, cart | {"posted": False}, step("scroll", 0.5, 0.4, late / 3, after="cart"), long]
    else:
        signals = [short, cart | {"otherwise": 0.02}, long | {"otherwise": 0.005}]
    names = [{"name": str(at)} for at in range(arms)]
    return {"rounds": rounds, "window": 50_000, "unreported": "zero", "arms": names, "signals": signals}


def results(world: dict[str, Any], runs: int = RUNS) -> list[Simulation]:
    blind = simulate(unposted(world), ["thompson", "delay-only", "wait"], runs=runs, seed=SEED)
    return [simulate(world, ["thompson"], runs=runs, seed=SEED)["thompson"], *blind.values()]


def over_each(found: list[list[Simulation]]) -> list[str]:
    """`thompson`'s regret over each other column's, as a geometric mean."""
    regrets = np.array([[it.regret for it in row] for row in found])
    return [f"{it:.2f}" for it in gmean(regrets[:, :1] / regrets[:, 1:])]


if __name__ == "__main__":
    if sys.argv[1:]:
        rng, kinds = np.random.default_rng(int(sys.argv[1])), np.repeat(KINDS, _WORLDS_PER_KIND)
        found = in_parallel(results, [random_funnel(kind, rng) for kind in kinds], runs=RANDOM_RUNS)
        families = {kind: [row for row, it in zip(found, kinds, strict=True) if it == kind] for kind in KINDS}
        rows = [[name, *over_each(it)] for name, it in (families | {"all": found}).items()]
        print_table(["funnel", *(f"÷ {it}" for it in COLUMNS[1:])], rows)
    else:
        found = in_parallel(results, built_in().values())
        rows = [[name, *map(shown, row)] for name, row in zip(built_in(), found, strict=True)]
        print_table(["world", *COLUMNS], [*rows, ["thompson ÷ that, geometric mean", "", *over_each(found)]])
