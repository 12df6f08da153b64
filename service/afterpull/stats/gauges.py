"""The Prometheus metrics that are read from the store. They are the same on every replica: take their `max`."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from afterpull_policies.evidence.totals import SIGNAL_COUNTS

from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.interface import Replication
from ..store.sums import TotalsTable
from ..worker.worker import Worker
from .analysis import Analysis
from .warnings import warnings_of

LABELLED_ARMS = 50
_ANALYSIS_SECONDS = 0.5  # per scrape
_READ_AT_ONCE = 32


class _Findings(NamedTuple):
    """What takes an analysis."""

    warnings: frozenset[str] = frozenset()
    stops: tuple[str, ...] = ()  # the signal of each stopped arm


class Gauges:
    """Warnings need the models, so each scrape renews them for as many experiments as it has time for, in turn."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._findings: dict[str, _Findings] = {}  # by experiment, those renewed longest ago first

    async def render(self, is_wanted: Callable[[str], bool]) -> bytes:
        experiments: list[tuple[Experiment, TotalsTable]] | None = None
        with suppress(Problem):
            names, experiments = [it.name for it in await self._worker.read_all(whole=False) if is_wanted(it.name)], []
            for at in range(0, len(names), _READ_AT_ONCE):
                experiments += filter(None, await asyncio.gather(*map(self._totals, names[at : at + _READ_AT_ONCE])))
            await self._renew({experiment.name for experiment, _ in experiments}, is_wanted)
        stored = _Stored(experiments, dict(self._findings), self._worker.store.replication())
        return await asyncio.to_thread(generate_latest, stored)

    async def _totals(self, name: str) -> tuple[Experiment, TotalsTable] | None:
        """One with a shard away is left out, since part of a total would pass for a fall."""
        with suppress(Problem):
            return await self._worker.totals(name)
        return None

    async def _renew(self, live: set[str], is_wanted: Callable[[str], bool]) -> None:
        known, started = (
            {name: it for name, it in self._findings.items() if name in live or not is_wanted(name)},
            time.monotonic(),
        )
        self._findings = dict.fromkeys(live - known.keys(), _Findings()) | known
        for name in [it for it in self._findings if it in live]:
            self._findings[name] = self._findings.pop(name, _Findings())
            self._findings[name] = await asyncio.to_thread(_findings_of, Analysis(await self._worker.snapshot(name)))
            if time.monotonic() - started > _ANALYSIS_SECONDS:
                return


def _findings_of(analysis: Analysis) -> _Findings:
    return _Findings(frozenset(it["code"] for it in warnings_of(analysis)), tuple(analysis.stopped.values()))


class _Stored(Collector):
    def __init__(
        self,
        experiments: list[tuple[Experiment, TotalsTable]] | None,
        findings: dict[str, _Findings],
        replication: list[Replication],
    ) -> None:
        """`experiments` is None when the store could not be read."""
        self._experiments = experiments
        self._findings = findings
        self._replication = replication

    def collect(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("afterpull_store_up", "Whether the store answered", value=self._experiments is not None)
        masters = GaugeMetricFamily("afterpull_redis_replication", "Redis masters in each state", labels=["state"])
        for state in Replication if self._replication else ():
            masters.add_metric([state.name.lower()], self._replication.count(state))
        yield masters
        labels = ["experiment", "arm"]
        pulls = CounterMetricFamily("afterpull_pulls", "Pulls served", labels=labels)
        pending = GaugeMetricFamily("afterpull_pending_pulls", "Open pulls with no long reward", labels=labels)
        warning = GaugeMetricFamily("afterpull_warning", "A warning that stats show", labels=["experiment", "code"])
        by_signal = ["experiment", "signal"]
        signalled = GaugeMetricFamily(
            "afterpull_signal_pulls", "Pulls that have had a further signal", labels=by_signal
        )
        stopped = GaugeMetricFamily("afterpull_stopped_arms", "Arms that have broken a guardrail", labels=by_signal)
        for experiment, table in self._experiments or ():
            warnings, stops = self._findings.get(experiment.name, _Findings())
            if not experiment.definition.catalog:
                stops = tuple(signal for arm, signal in experiment.stopped.items() if arm in experiment.position_of)
            for signal, terms in experiment.rules.further.items():
                signalled.add_metric(
                    [experiment.name, terms.name], table[SIGNAL_COUNTS[signal]][experiment.arm_columns].sum()
                )
                if terms.is_guarded:
                    stopped.add_metric([experiment.name, terms.name], stops.count(terms.name))
            totals = table.of(np.arange(len(experiment.columns)))
            for arm, columns in _labelled(experiment):
                pulls.add_metric([experiment.name, arm], totals.served[0, columns].sum())
                pending.add_metric([experiment.name, arm], totals.pending[0, columns].sum())
            for code in sorted(warnings):
                warning.add_metric([experiment.name, code], 1)
        yield from (pulls, pending, warning, signalled, stopped)


def _labelled(experiment: Experiment) -> Iterator[tuple[str, list[int]]]:
    """The first arms that it ever had by name, and the rest under the empty name.

    An arm never changes its label, or the counter that it left would fall.
    """
    arms = list(experiment.column_of.items())
    for arm, column in arms[:LABELLED_ARMS]:
        yield arm, [column]
    if others := arms[LABELLED_ARMS:]:
        yield "", [column for _, column in others]
