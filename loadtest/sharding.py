"""One experiment on a Redis Cluster of three masters: `python -m loadtest.sharding [spread|regret]`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from afterpull.client import Client, Feedback
from studies.markdown import print_table

from . import servers
from .bench import ROUNDS, SECONDS, Bench, arm_names, compared, selects, side_by_side
from .load import KEY

_SHARDS = (1, 3, 12, 64)
_MEANS = dict(zip(arm_names(10), np.linspace(0.3, 0.6, 10).tolist(), strict=True))
_RUNS, _BATCHES, _BATCH = 100, 100, 50


def spread(bench: Bench, url: str, masters: list[servers.Redis]) -> None:
    def used() -> np.ndarray:
        found = [node.client.info() for node in masters]
        return np.array([[it["used_memory"], it["used_cpu_sys"] + it["used_cpu_user"]] for it in found]).T

    def measure(shards: int, names: list[str]) -> float:
        before = used()
        rate = bench.rate(service, "/select", selects(names))
        work[shards] = work.get(shards, 0) + used() - before
        return rate

    def row(at: int, shards: int) -> list[str]:
        memory, seconds = work[shards].clip(0)  # a node may have freed some
        shares = (f"{it.max() / it.sum():.0%}" for it in (memory, seconds))
        of_three = compared(rates[:, [at, _SHARDS.index(3)]], 1)[1] * (shards != 3)
        busiest = 1e6 * seconds.max() / (rates[:, at].sum() * SECONDS)
        return [str(shards), f"{rates[:, at].mean():,.0f}", of_three, *shares, f"{busiest:.0f}"]

    work: dict[int, np.ndarray] = {}
    with bench.serving(url) as service, ExitStack() as stack:
        names = {it: stack.enter_context(bench.trained(service, shards=it, prefix=f"in{it}-")) for it in _SHARDS}
        rates = side_by_side(*(partial(measure, *it) for it in names.items()), rounds=2 * ROUNDS)
    heads = ["shards", "selects per second", "× three shards", "most memory on a node", "most work on a node"]
    print_table([*heads, "its µs per select"], (row(*it) for it in enumerate(_SHARDS)))


def regret(bench: Bench, url: str, masters: list[servers.Redis]) -> None:
    def run(shards: int, seed: int) -> float:
        name, rng, lost = f"in{shards}-{seed}", np.random.default_rng(seed), 0.0
        clients[0].put_experiment(name, list(_MEANS), shards=shards, unreported="ignore")
        for batch in range(_BATCHES):
            pulls = clients[batch % 2].select_batch(name, _BATCH)
            lost += sum(max(_MEANS.values()) - _MEANS[pull.arm] for pull in pulls)
            rewards = [Feedback("long", pull.pull_id, float(rng.random() < _MEANS[pull.arm])) for pull in pulls]
            clients[rng.integers(2)].feedback_batch(rewards)
        clients[0].delete_experiment(name)
        return lost

    def row(shards: int) -> list[str]:
        with ThreadPoolExecutor(2) as pool:
            lost = np.array(list(pool.map(run, [shards] * _RUNS, range(_RUNS))))
        return [str(shards), f"{lost.mean():.1f} ± {lost.std(ddof=1) / _RUNS**0.5:.1f}"]

    with bench.serving(url) as one, bench.serving(url) as other:
        clients = [Client(service.url, key=KEY, timeout=60) for service in (one, other)]
        print_table(["shards", "regret"], map(row, (1, 12)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spread, regret)}
    with TemporaryDirectory() as scratch, ExitStack() as running:
        shared, nodes = Bench(Path(scratch), running), running.enter_context(servers.cluster(Path(scratch)))
        for chosen in sys.argv[1:] or parts:
            parts[chosen](shared, f"redis+cluster://127.0.0.1:{nodes[0].port}", nodes[:3])
