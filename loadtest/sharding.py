"""One experiment on a Redis Cluster of three masters: `python -m loadtest.sharding [spread|regret]`."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from afterpull.client import Client, Feedback
from studies.markdown import print_table

from . import servers
from .bench import Bench, arm_names, selects
from .load import KEY

_SECONDS = 10
_MEANS = dict(zip(arm_names(10), np.linspace(0.3, 0.6, 10).tolist(), strict=True))
_RUNS, _BATCHES, _BATCH = 100, 100, 50


def spread(bench: Bench, url: str, masters: list[servers.Redis]) -> None:
    def used() -> np.ndarray:
        found = [node.client.info() for node in masters]
        return np.array([[it["used_memory"], it["used_cpu_sys"] + it["used_cpu_user"]] for it in found]).T

    def rows() -> Iterator[list[str]]:
        for shards in (1, 3, 12, 64):
            with bench.trained(service, shards=shards, prefix=f"in{shards}-") as names:
                before = used()
                rate = bench.rate(service, "/select", selects(names), _SECONDS)
                memory, seconds = used() - before
                busiest = 1e6 * seconds.max() / (rate * _SECONDS)
                shares = (f"{it.max() / it.sum():.0%}" for it in (memory, seconds))
                yield [str(shards), f"{rate:,.0f}", *shares, f"{busiest:.0f}"]

    with bench.serving(url) as service:
        heads = ["shards", "selects per second", "most memory on a node", "most work on a node", "its µs per select"]
        print_table(heads, rows())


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
