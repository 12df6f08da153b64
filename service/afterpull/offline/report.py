"""Results as one HTML page that needs nothing else."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from afterpull_policies.offline.replay import PolicyValue
from afterpull_policies.offline.simulate import Simulation

from .findings import THE_LOG, findings_of
from .replaying import Replay

_WEB = Path(__file__).parent.parent / "web"
_SCRIPTS = ("dom", "format", "charts", "report")


def write_report(
    results: Mapping[str, Simulation] | Replay, path: str | PathLike[str], title: str = "afterpull"
) -> None:
    """Write what `simulate` or `replay` returned: the answer, its assumptions, tables and charts."""
    page = Environment(loader=FileSystemLoader(_WEB), autoescape=True).get_template("report.html")
    html = page.render(
        title=title,
        findings=findings_of(results),
        charts=_of_replay(results) if isinstance(results, Replay) else _of_simulations(results),
        style=(_WEB / "static/style.css").read_text("utf-8"),
        scripts=[(_WEB / f"static/{name}.js").read_text("utf-8") for name in _SCRIPTS],
    )
    Path(path).write_text(html, "utf-8")


def _of_replay(replay: Replay) -> dict[str, Any]:
    policies = [_series(name, value, value.rows.tolist(), replay.scale) for name, value in replay.policies.items()]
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
