"""`simulate` and `replay`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ..schema.problems import InputError
from .terminal import printable, progress_bar, require_outputs, show_table, warn

if TYPE_CHECKING:
    from ..offline import Estimate, Replay, Simulation

_POLICIES = (
    "thompson, ucb, se, pse, ucb:pooled, se:pooled, pse:pooled, opse, uniform; or wait, eager, short-only, delay-only. "
    "A catalogue takes thompson and uniform, and in a scenario top-score."
)

Policies = Annotated[
    list[str] | None, Option("--policy", help=f"Repeat to compare: {_POLICIES}", show_default="thompson, wait")
]
Seed = Annotated[int, Option(min=0)]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Report = Annotated[Path | None, Option(dir_okay=False, help="Also write a self-contained HTML page.")]


def _column(text: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Columns (an export needs none)")


def _by_signal(text: str) -> Any:
    return _column(text, "NAME=COL")


def _columns_by_signal(option: str, pairs: list[str] | None) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name, _, column in (pair.partition("=") for pair in pairs or ()):
        if not (name and column) or name in columns:
            raise InputError(
                f"--{option.replace('_', '-')} takes NAME=COLUMN, such as cart=added, once for each signal."
            )
        columns[name] = column
    return columns


def simulate(
    scenario: Annotated[str, Argument(help="A JSON file, or a built-in name such as clickbait.")],
    policies: Policies = None,
    runs: Annotated[int | None, Option(min=1, show_default="100; 5 with contexts, a guardrail or a catalogue")] = None,
    seed: Seed = 0,
    exact: Annotated[bool, Option("--exact", help="Never let rounds share their evidence. Slower.")] = False,
    upload_every: Annotated[
        int | None, Option(min=1, metavar="ROUNDS", help="Post long rewards in bulk, once in this many rounds.")
    ] = None,
    as_json: AsJson = False,
    report: Report = None,
    log: Annotated[Path | None, Option(dir_okay=False, help="Also write one run of the first policy as CSV.")] = None,
) -> None:
    """Measure policies' regret in a scenario."""
    from ..offline import simulating, writing

    require_outputs(report, log, inputs=[simulating.SCENARIOS.get(scenario, Path(scenario)), Path(scenario)])
    environment = simulating.environment_of(scenario)
    with progress_bar("Simulating") as progress:
        results = simulating.simulate(
            environment,
            policies or None,
            runs=runs,
            seed=seed,
            exact=exact,
            upload_every=upload_every,
            progress=progress,
        )
    first = next(iter(results))
    if log:
        writing.write_log(environment, first, seed, exact, upload_every, log)
    summary: dict[str, Any] = {
        "policies": {name: {"regret": it.regret, "interval": it.interval} for name, it in results.items()}
    }
    summary["runs"] = len(results[first].regret_by_run)
    _present(results, summary if as_json else None, report, f"Simulation of {Path(scenario).stem}")


def replay(
    log: Annotated[Path, Argument(exists=True, dir_okay=False, help="CSV, TSV, JSON or Parquet. Text may be gzipped.")],
    policies: Policies = None,
    arm: Annotated[str | None, _column("The arm that was shown.")] = None,
    short: Annotated[str | None, _column("The instant reward.")] = None,
    long: Annotated[str | None, _column("The delayed reward.")] = None,
    propensity: Annotated[str | None, _column("The arm's probability. Without it: its share of the log.")] = None,
    eligible: Annotated[str | None, _column("A JSON list of the arms on offer.")] = None,
    candidates: Annotated[
        str | None, _column("Or a JSON list of candidates, as /select takes it. It may be blank.")
    ] = None,
    features: Annotated[str | None, _column("The shown arm's features as JSON, for rows without candidates.")] = None,
    delay: Annotated[str | None, _column("The long reward's delay: in rows, or seconds with --time.")] = None,
    time: Annotated[str | None, _column("When the arm was shown.")] = None,
    long_time: Annotated[str | None, _column("When the long reward came.")] = None,
    slot: Annotated[str | None, _column("The position in a slate.")] = None,
    context: Annotated[list[str] | None, _column("A feature of the visitor. Repeat it for each.")] = None,
    signal: Annotated[list[str] | None, _by_signal("A further signal, such as cart=added. Repeat it for each.")] = None,
    signal_time: Annotated[list[str] | None, _by_signal("When that signal, or short, came.")] = None,
    signal_delay: Annotated[list[str] | None, _by_signal("Or its delay, as for --delay.")] = None,
    fixed_delay: Annotated[int | None, Option(metavar="ROWS", help="One delay for every long reward.")] = None,
    window: Annotated[float | None, Option(help="Later rewards are lost: in rows, or seconds with --time.")] = None,
    kappa: Annotated[float | None, Option(help="The short reward's weight.", show_default="0")] = None,
    unreported: Annotated[
        Literal["zero", "ignore"] | None, Option(help="What a blank reward means.", show_default="ignore")
    ] = None,
    short_max: Annotated[float | None, Option(show_default="1")] = None,
    long_max: Annotated[float | None, Option(show_default="1")] = None,
    cap_rewards: Annotated[bool, Option("--cap-rewards", help="Count a larger long reward as --long-max.")] = False,
    time_format: Annotated[str | None, Option(help="For ambiguous times: '%d/%m/%Y', days, seconds.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Estimate what policies would have earned on a log."""
    options = {name: value for name, value in locals().items() if name not in ("log", "policies", "as_json", "report")}
    from ..offline import replaying

    options |= {name: _columns_by_signal(name, it) for name, it in options.items() if name.startswith("signal")}
    require_outputs(report, inputs=[log])
    with progress_bar("Replaying") as progress:
        result = replaying.replay(log, policies or None, progress=progress, **options)
    _present(result, _replay_summary(result) if as_json else None, report, f"Replay of {log.name}")
    for warning in result.warnings:
        warn(warning)


def _replay_summary(result: "Replay") -> dict[str, Any]:
    from ..offline.findings import answer_for

    def gains(gain: "Estimate | None") -> dict[str, Any]:
        if gain is None:
            return {}
        in_units = {"value": gain.value * result.scale, "interval": [end * result.scale for end in gain.interval]}
        return {"gain": gain._asdict(), "gain_in_log_units": in_units}

    shown = ("value", "interval", "matched", "effective_rows", "mean_weight")
    return {
        "rows": result.rows,
        "logged": result.logged._asdict(),
        "arms": {
            name: asdict(value) | {"doubtful": name in result.doubtful_arms} for name, value in result.arms.items()
        },
        "policies": {
            name: {field: getattr(value, field) for field in shown}
            | {"self_normalised": value.self_normalised._asdict()}
            | gains(value.gain)
            | {"doubtful": name in result.doubtful_policies, "answer": answer_for(result, name)}
            for name, value in result.policies.items()
        },
        "warnings": result.warnings,
        "assumptions": result.assumptions,
        "measure": result.measure,
        "scale": result.scale,
    }


def _present(
    results: "dict[str, Simulation] | Replay", summary: dict[str, Any] | None, report: Path | None, title: str
) -> None:
    from ..offline import write_report
    from ..offline.findings import findings_of

    if summary:
        print(json.dumps(summary, allow_nan=False))
    else:
        findings = findings_of(results)
        print(*map(printable, findings.answers), "", sep="\n")
        for table in findings.tables:
            show_table(table.title, table.columns, table.rows)
            print(printable(table.caption), end="\n\n" * bool(table.caption))
        print(f"{findings.premises_title}:", *(f"- {printable(it)}" for it in findings.premises), sep="\n")
    if report:
        write_report(results, report, title)
