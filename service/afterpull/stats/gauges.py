"""The Prometheus metrics that are read from the store. They are the same on every replica: take their `max`."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..operations.dispatch import each_alone
from ..operations.worker import Worker
from ..schema.problems import Problem
from ..storage.experiment import Experiment
from ..storage.sums import TotalsTable
from .analysis import Analysis
from .warnings import warnings_of

LABELLED_ARMS = 50
_ANALYSIS_SECONDS = 0.5  # per scrape
_READ_AT_ONCE = 32


class Gauges:
    """Warnings need the models, so each scrape renews them for as many experiments as it has time for, in turn."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._warnings: dict[str, set[str]] = {}  # by experiment, those renewed longest ago first

    async def render(self) -> bytes:
        experiments = None
        with suppress(Problem):
            names, experiments = [experiment.name for experiment in await self._worker.read_all()], []
            for at in range(0, len(names), _READ_AT_ONCE):
                # One with a shard away is left out, since part of a total would pass for a fall.
                found = await each_alone([self._worker.totals(name) for name in names[at : at + _READ_AT_ONCE]])
                experiments += [it for it in found if not isinstance(it, Problem)]
            await self._renew([experiment.name for experiment, _ in experiments])
        return await asyncio.to_thread(generate_latest, _Stored(experiments, dict(self._warnings)))

    async def _renew(self, names: list[str]) -> None:
        known, live, started = self._warnings, set(names), time.monotonic()
        self._warnings = {name: set() for name in live - known.keys()} | {it: known[it] for it in known if it in live}
        for name in list(self._warnings):
            codes = self._warnings.pop(name, set())
            self._warnings[name] = codes
            cautions = await asyncio.to_thread(warnings_of, Analysis(await self._worker.snapshot(name)))
            self._warnings[name] = {caution["code"] for caution in cautions}
            if time.monotonic() - started > _ANALYSIS_SECONDS:
                return


class _Stored(Collector):
    def __init__(self, experiments: list[tuple[Experiment, TotalsTable]] | None, warnings: dict[str, set[str]]) -> None:
        """`experiments` is None when the store could not be read."""
        self._experiments = experiments
        self._warnings = warnings

    def collect(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("afterpull_store_up", "Whether the store answered", value=self._experiments is not None)
        labels = ["experiment", "arm"]
        pulls = CounterMetricFamily("afterpull_pulls", "Pulls served", labels=labels)
        pending = GaugeMetricFamily("afterpull_pending_pulls", "Open pulls with no long reward", labels=labels)
        warning = GaugeMetricFamily("afterpull_warning", "A warning that stats show", labels=["experiment", "code"])
        for experiment, table in self._experiments or ():
            totals = table.of(np.arange(len(experiment.columns)))
            for arm, columns in _labelled(experiment):
                pulls.add_metric([experiment.name, arm], totals.served[0, columns].sum())
                pending.add_metric([experiment.name, arm], totals.pending[0, columns].sum())
            for code in sorted(self._warnings.get(experiment.name, ())):
                warning.add_metric([experiment.name, code], 1)
        yield from (pulls, pending, warning)


def _labelled(experiment: Experiment) -> Iterator[tuple[str, list[int]]]:
    """The first live arms by name; the rest, and removed ones, share the empty name."""
    others = dict(experiment.column_of)
    for arm in experiment.definition.arms[:LABELLED_ARMS]:
        yield arm, [others.pop(arm)]
    if others:
        yield "", list(others.values())
