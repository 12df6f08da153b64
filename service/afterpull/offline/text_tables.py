"""Results as rows of text, for the terminal and for reports alike."""

from collections.abc import Mapping
from typing import NamedTuple

from afterpull_policies.offline.simulate import Simulation

from ..stats.display import figure, span
from .replaying import Replay


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def tables_of(results: Mapping[str, Simulation] | Replay) -> list[TextTable]:
    return _replay_tables(results) if isinstance(results, Replay) else [_regret_table(results)]


def _regret_table(results: Mapping[str, Simulation]) -> TextTable:
    first = next(iter(results.values()))
    rows = [
        [name, figure(result.regret), span(*result.interval), figure(float(result.regret_by_run.max()))]
        for name, result in results.items()
    ]
    title = f"Regret after {first.rounds[-1]:,} rounds, mean of {len(first.regret_by_run)} runs"
    return TextTable(title, ["policy", "regret", "95% interval", "worst run"], rows)


def _replay_tables(replay: Replay) -> list[TextTable]:
    policies = [
        [
            name,
            figure(it.value),
            span(*it.interval),
            figure(it.self_normalised.value),
            f"{it.matched:,}",
            f"{it.effective_rows:,.0f}",
        ]
        for name, it in replay.policies.items()
    ]
    logged = ["(the log)", figure(replay.logged.value), span(*replay.logged.interval), "", f"{replay.rows:,}", ""]
    arms = [
        [name, f"{it.rows:,}", figure(it.short_mean), figure(it.long_mean), figure(it.value), span(*it.interval)]
        for name, it in replay.arms.items()
    ]
    return [
        TextTable(
            "Mean reward a pull (value is doubly robust)",
            ["policy", "value", "95% interval", "SNIPS", "matched", "effective"],
            [*policies, logged],
        ),
        TextTable("Always the same arm", ["arm", "rows", "short mean", "long mean", "value", "95% interval"], arms),
    ]
