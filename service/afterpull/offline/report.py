"""Results as one HTML page that needs nothing else."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from afterpull_policies.offline.replay import PolicyValue
from afterpull_policies.offline.simulate import Simulation

from .findings import Findings, provenance
from .replay_findings import THE_LOG, findings_of_replay
from .replaying import Replay
from .simulation_findings import findings_of_simulation

_WEB = Path(__file__).parent.parent / "web"
_STYLES = ("style", "report")
_SCRIPTS = ("dom", "format", "charts", "report")


def write_report(
    results: Mapping[str, Simulation] | Replay,
    path: str | PathLike[str],
    title: str = "afterpull",
    *,
    command: str | None = None,
) -> None:
    """Write what `simulate` or `replay` returned: the answer, its assumptions, tables and charts.

    `command` is shown as the way to make the report again.
    """
    findings = findings_of(results)
    if isinstance(results, Replay):
        charts = _of_replay(results, findings.policies)
    else:
        charts = _of_simulations({name: results[name] for name in findings.policies})
    page = Environment(loader=FileSystemLoader(_WEB), autoescape=True).get_template("report.html")
    html = page.render(
        title=title,
        findings=findings,
        provenance=provenance(command),
        command=command,
        charts=charts,
        styles=[(_WEB / f"static/{name}.css").read_text("utf-8") for name in _STYLES],
        scripts=[(_WEB / f"static/{name}.js").read_text("utf-8") for name in _SCRIPTS],
    )
    Path(path).write_text(html, "utf-8", errors="backslashreplace")  # a file's name need not be Unicode


def findings_of(results: Mapping[str, Simulation] | Replay) -> Findings:
    return findings_of_replay(results) if isinstance(results, Replay) else findings_of_simulation(results)


def _of_replay(replay: Replay, ranked: Iterable[str]) -> dict[str, Any]:
    values = {name: replay.policies[name] for name in ranked if replay.earning_rows != 0}
    policies = [_series(name, value, value.rows.tolist(), replay.scale) for name, value in values.items()]
    logged = [replay.scale * value for value in replay.logged_curve]
    return {
        "title": f"Mean {replay.measure} per row so far, with 95% bands",
        "across": "row of the log",
        "arms": list(replay.arms),
        "policies": policies,
        "baseline": {"name": THE_LOG, "x": policies[0]["x"], "y": logged} if policies and logged else None,
    }


def _of_simulations(results: Mapping[str, Simulation]) -> dict[str, Any]:
    first = next(iter(results.values()))
    has_bands = len(first.regret_by_run) > 1
    best = {arm.name for arm in first.world.arms if arm.best_share == 1} if first.world else set()
    policies = [_series(name, result, result.rounds.tolist()) for name, result in results.items()]
    return {
        "title": "Regret so far" + ", with 95% bands" * has_bands,
        "across": "round",
        "arms": [f"{arm} (best)" if arm in best else arm for arm in first.arm_names],
        "policies": policies if has_bands else [series | {"lower": None, "upper": None} for series in policies],
        "baseline": None,
    }


def _series(name: str, result: Simulation | PolicyValue, x: list[int], scale: float = 1.0) -> dict[str, Any]:
    return {
        "name": name,
        "x": x,
        "y": [scale * point.value for point in result.curve],
        "lower": [scale * point.interval[0] for point in result.curve],
        "upper": [scale * point.interval[1] for point in result.curve],
        "shares": result.shares.T.round(4).tolist(),
    }
