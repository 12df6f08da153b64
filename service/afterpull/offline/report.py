"""Results as one HTML page that needs nothing else."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from afterpull_policies.offline.replay import PolicyValue
from afterpull_policies.offline.simulate import Simulation

from .replaying import Replay
from .text_tables import tables_of

_WEB = Path(__file__).parent.parent / "web"


def write_report(
    results: Mapping[str, Simulation] | Replay, path: str | PathLike[str], title: str = "afterpull"
) -> None:
    """Write what `simulate` or `replay` returned: tables, curves with bands, and each arm's share over time."""
    if isinstance(results, Replay):
        axes = {"x": "row of the log", "y": "Mean reward so far"}
        series = [_series(name, value, list(results.arms)) for name, value in results.policies.items()]
    else:
        axes = {"x": "round", "y": "Regret"}
        series = [_series(name, result, result.arm_names) for name, result in results.items()]
    page = Environment(loader=FileSystemLoader(_WEB), autoescape=True).get_template("report.html")
    html = page.render(
        title=title,
        tables=tables_of(results),
        warnings=results.warnings if isinstance(results, Replay) else [],
        data={"axes": axes, "policies": series},
        style=(_WEB / "static/style.css").read_text("utf-8"),
        charts=(_WEB / "static/charts.js").read_text("utf-8"),
    )
    Path(path).write_text(html, "utf-8")


def _series(name: str, result: Simulation | PolicyValue, arms: list[str]) -> dict[str, Any]:
    return {
        "name": name,
        "x": (result.rounds if isinstance(result, Simulation) else result.rows).tolist(),
        "y": [point.value for point in result.curve],
        "lower": [point.interval[0] for point in result.curve],
        "upper": [point.interval[1] for point in result.curve],
        "shares": list(zip(arms, result.shares.T.round(4).tolist(), strict=True)),
    }
