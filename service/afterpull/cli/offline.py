"""`simulate` and `replay`."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from . import columns
from .terminal import printable, progress_bar, require_outputs, show_table, warn

if TYPE_CHECKING:
    from ..offline import Replay, Simulation
    from ..offline.findings import Findings

_POLICIES = (
    "thompson, ucb, se, pse, ucb:pooled, se:pooled, pse:pooled, opse, uniform; or wait, eager, short-only, delay-only. "
    "A catalogue takes thompson and uniform, and in a scenario top-score."
)
_FILES = ("scenario", "log", "report")
_NOT_OPTIONS_OF_REPLAY = ("invocation", "log", "policies", "as_json", "report")

Policies = Annotated[
    list[str] | None, Option("--policy", help=f"Repeat to compare: {_POLICIES}", show_default="thompson, wait")
]
Seed = Annotated[int, Option(min=0)]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Report = Annotated[Path | None, Option(dir_okay=False, help="Also write a self-contained HTML page.")]


def simulate(
    invocation: Context,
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
    from ..offline import simulating, summaries, writing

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
    if log:
        writing.write_log(environment, next(iter(results)), seed, exact, upload_every, log)
    summary = summaries.of_simulation(results) if as_json else None
    _present(results, summary, report, f"Simulation of {Path(scenario).stem}", _command(invocation))


def replay(
    invocation: Context,
    log: columns.LogFile,
    policies: Policies = None,
    arm: columns.Arm = None,
    short: columns.Short = None,
    long: columns.Long = None,
    propensity: columns.Propensity = None,
    eligible: columns.Eligible = None,
    candidates: columns.Candidates = None,
    features: columns.Features = None,
    delay: columns.Delay = None,
    time: columns.Time = None,
    long_time: columns.LongTime = None,
    slot: columns.Slot = None,
    context: columns.Context = None,
    category: columns.Category = None,
    signal: columns.Signal = None,
    signal_time: columns.SignalTime = None,
    signal_delay: columns.SignalDelay = None,
    fixed_delay: Annotated[int | None, Option(metavar="ROWS", help="One delay for every long reward.")] = None,
    window: Annotated[float | None, Option(help="Later rewards are lost: in rows, or seconds with --time.")] = None,
    kappa: Annotated[float | None, Option(help="The short reward's weight.", show_default="0")] = None,
    unreported: Annotated[
        Literal["zero", "ignore"] | None, Option(help="What a blank reward means.", show_default="ignore")
    ] = None,
    short_max: Annotated[float | None, Option(show_default="1")] = None,
    long_max: Annotated[float | None, Option(show_default="1")] = None,
    cap_rewards: Annotated[bool, Option("--cap-rewards", help="Count a larger long reward as --long-max.")] = False,
    time_format: columns.TimeFormat = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Estimate what policies would have earned on a log."""
    options = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS_OF_REPLAY}
    from ..offline import replaying, summaries

    options |= columns.named_in(options)
    require_outputs(report, inputs=[log])
    with progress_bar("Replaying") as progress:
        result = replaying.replay(log, policies or None, progress=progress, **options)
    summary = summaries.of_replay(result) if as_json else None
    _present(result, summary, report, f"Replay of {log.name}", _command(invocation))


def _command(invocation: Context) -> str:
    """Rebuilt from the parsed arguments. A report gets passed around, so it has the names of files, but no folders."""
    words = ["afterpull", str(invocation.info_name)]
    for parameter in invocation.command.params:
        given = invocation.params[str(parameter.name)]
        flag = parameter.opts[:1] if parameter.param_type_name == "option" else []
        for value in (given or ()) if parameter.multiple else [given] * (given != parameter.default):
            shown = f"{value:.15g}" if isinstance(value, float) else str(value)
            words += flag if value is True else [*flag, Path(shown).name if parameter.name in _FILES else shown]
    return shlex.join(words)


def _present(
    results: "dict[str, Simulation] | Replay",
    summary: dict[str, Any] | None,
    report: Path | None,
    title: str,
    command: str,
) -> None:
    from ..offline.report import findings_of, write_report

    findings = findings_of(results)
    if summary:
        print(json.dumps(summary, allow_nan=False))
    else:
        _show(findings, command)
    for warning in findings.warnings:
        warn(warning)
    if report:
        write_report(results, report, title, command=command)


def _show(findings: "Findings", command: str) -> None:
    from ..offline.findings import provenance

    def show_list(title: str, items: Iterable[str]) -> None:
        print(f"{title}:", *(f"- {printable(it)}" for it in items), "", sep="\n")

    print(*map(printable, (*findings.answers, findings.background)), "", sep="\n")
    show_list("The policies", (f"{name}: {words}." for name, words in findings.policies.items()))
    for table in findings.tables:
        show_table(table.title, table.columns, table.rows)
        print(printable(table.caption), end="\n\n" * bool(table.caption))
    show_list(findings.premises_title, findings.premises)
    print(provenance(command), printable(command), sep="\n", flush=True)
