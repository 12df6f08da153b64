"""Results in words and tables, for the terminal and for reports alike."""

from collections.abc import Mapping
from typing import NamedTuple

from afterpull_policies.offline.baselines import OFFLINE_POLICIES
from afterpull_policies.offline.estimators import mean_of_runs
from afterpull_policies.offline.simulate import Simulation

from ..stats.display import figure, signed, signed_span, span
from .replaying import Replay

THE_LOG = "the log"
_DOUBTFUL = "too little data"
_REGRET = "Regret is the reward that was lost against always pulling the best arm, so less is better."


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    caption: str = ""


class Findings(NamedTuple):
    answers: list[str]  # the first is the headline
    tables: list[TextTable]
    premises_title: str
    premises: list[str]
    warnings: list[str]


def findings_of(results: Mapping[str, Simulation] | Replay) -> Findings:
    if isinstance(results, Replay):
        answers, tables = [answer_for(results, name) for name in results.policies], [_policies(results)]
        tables += [_arms(results)] if results.arms else []
        return Findings(answers, tables, "What this assumes", results.assumptions, results.warnings)
    world = next(iter(results.values())).world
    tables = [_regrets(results), *([_world(results)] if world and world.arms else [])]
    return Findings([_least_regret(results), _REGRET], tables, "The scenario", world.sentences if world else [], [])


def answer_for(replay: Replay, name: str) -> str:
    value, logged = replay.policies[name], replay.logged.value * replay.scale
    if value.gain is None or name in replay.doubtful_policies:
        return f"This log cannot tell whether {name} would have earned more. The warnings say why."
    gain, lower, upper = (replay.scale * it for it in (value.gain.value, *value.gain.interval))
    sureness = f"95% interval {signed_span(lower, upper)}"
    if lower <= 0 <= upper:
        answer = (
            f"This log cannot tell whether {name} would have earned more or less. The difference is {signed(gain)} "
            f"in {replay.measure} per row ({sureness}), against the log's {figure(logged)}."
        )
    else:
        relative = f"{abs(gain) / logged:.1%} " if logged else ""
        answer = (
            f"{name} would have earned {relative}{'more' if gain > 0 else 'less'} than the log did: "
            f"{signed(gain)} in {replay.measure} per row ({sureness}), against the log's {figure(logged)}."
        )
    learns = OFFLINE_POLICIES[name.removesuffix(":no-context")].learns
    if upper < 0 and learns and value.scored is None:
        answer += (
            f" Replay understates a policy that learns, and this one learned from {value.matched / replay.rows:.0%} "
            "of the rows, so live it may do better."
        )
    return answer


def _policies(replay: Replay) -> TextTable:
    def scaled(*values: float) -> list[float]:
        return [replay.scale * value for value in values]

    rows = [
        [
            name,
            figure(*scaled(it.value)),
            *([signed(*scaled(it.gain.value)), signed_span(*scaled(*it.gain.interval))] if it.gain else ["", ""]),
            f"{it.matched:,}",
            f"{it.effective_rows:,.0f}",
            _DOUBTFUL * (name in replay.doubtful_policies),
        ]
        for name, it in replay.policies.items()
    ]
    return TextTable(
        "What each policy would have earned",
        ["policy", f"{replay.measure} per row", "gain", "95% interval", "rows learned from", "effective rows", "note"],
        [*rows, [THE_LOG, figure(*scaled(replay.logged.value)), "", "", "", f"{replay.rows:,}", ""]],
        "The gain is over what the log earned. The assumptions say which rows a policy learns from. "
        "Its estimate is as sure as a plain mean of its effective rows would be.",
    )


def _arms(replay: Replay) -> TextTable:
    columns, scale = replay.columns, replay.scale
    kinds = [kind for kind in ("short", "long") if kind in columns]
    rows = [
        [
            name,
            f"{it.rows:,}",
            *(figure(getattr(it, f"{kind}_mean")) for kind in kinds),
            figure(scale * it.value if it.rows else None),
            span(*(scale * end for end in it.interval)),
            _DOUBTFUL * (name in replay.doubtful_arms),
        ]
        for name, it in replay.arms.items()
    ]
    means = [f"mean {columns[kind]}" for kind in kinds]
    return TextTable(
        "What each arm would have earned alone",
        [columns.get("arm", "arm"), "rows", *means, "if always shown", "95% interval", "note"],
        rows,
        f"The means are those of the arm's own rows. 'If always shown' is {replay.measure} per row, "
        "corrected for how likely the arm was to be shown.",
    )


def _least_regret(results: Mapping[str, Simulation]) -> str:
    (best, first), *others = sorted(results.items(), key=lambda item: item[1].regret)
    runs = len(first.regret_by_run)
    answer = f"{best} has {'the least regret,' if others else 'a regret of'} {figure(first.regret)}"
    if others:
        answer += f", and {others[0][0]} comes next with {figure(others[0][1].regret)}"
    if runs == 1:
        return f"{answer}. That is one run, so it has no interval, and another seed may give a very different result."
    if others and mean_of_runs(others[0][1].regret_by_run - first.regret_by_run).interval[0] <= 0:
        return f"{answer}. In {runs} runs, that difference could be chance."
    return f"{answer}."


def _regrets(results: Mapping[str, Simulation]) -> TextTable:
    first = next(iter(results.values()))
    title, runs = f"Regret after {first.rounds[-1]:,} rounds", len(first.regret_by_run)
    if runs == 1:
        return TextTable(
            f"{title}, in one run", ["policy", "regret"], [[name, figure(it.regret)] for name, it in results.items()]
        )
    rows = [
        [name, figure(result.regret), span(*result.interval), figure(float(result.regret_by_run.max()))]
        for name, result in results.items()
    ]
    return TextTable(f"{title}, as the mean of {runs} runs", ["policy", "regret", "95% interval", "worst run"], rows)


def _world(results: Mapping[str, Simulation]) -> TextTable:
    def mark(share: float | None) -> str:
        return "" if not share else "best" if share == 1 else f"best in {share:.0%} of the rounds"

    world = next(iter(results.values())).world
    rows = [
        [arm.name, figure(arm.short), figure(arm.long), figure(arm.median_delay), mark(arm.best_share)]
        for arm in (world.arms if world else ())
    ]
    return TextTable(
        "The arms", ["arm", "mean short reward", "mean long reward", "typical delay, rounds", "note"], rows
    )
